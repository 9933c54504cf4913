import json
import os
import shutil
import signal
import socket
import threading
from dataclasses import dataclass
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import settings
from PIL import Image
from safetensors.torch import save_file

from sagnet_rp.cli.main import main
from sagnet_rp.models.backbones import empty_backbone

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


def pytest_configure():
    """A suite that a shell started in the background ignores Ctrl-C, and so would every process that it starts."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Downloads and decoded images stay out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SAGNET_RP_HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture(scope="session")
def shared():
    """The folder of real data: $SAGNET_RP_SHARED, or `shared` beside the checkout."""
    folder = Path(os.environ.get("SAGNET_RP_SHARED") or Path(__file__).resolve().parents[2] / "shared")
    if not (folder / "data").is_dir():
        pytest.skip(f"no real data in {folder}; set SAGNET_RP_SHARED")
    return folder


@pytest.fixture(scope="session")
def pretrained():
    """`pretrained(name)` gives the name back once timm's weights for it are at hand, and skips otherwise."""

    def require(name):
        from huggingface_hub import hf_hub_download

        try:
            hf_hub_download(f"timm/{name}", "model.safetensors")
        except Exception as error:
            pytest.skip(f"the weights of {name} cannot be had: {type(error).__name__}")
        return name

    return require


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    """`cli("train", "-c", "demo", ...)` runs a command in this process."""

    def run(*argv):
        capsys.readouterr()
        status = main([str(word) for word in argv])
        return Outcome(status, *capsys.readouterr())

    return run


class Files(SimpleHTTPRequestHandler):
    def copyfile(self, source, output):
        content = source.read()
        output.write(content[: len(content) // 2] if self.server.cut_off else content)

    def end_headers(self):
        self.send_header("X-Repo-Commit", "0" * 40)  # these two are what the hub's client asks for
        self.send_header("ETag", '"tag"')
        super().end_headers()

    def log_request(self, *args):
        self.server.requests.append(self.path)

    def log_message(self, *args):
        pass


@pytest.fixture
def server(tmp_path_factory, monkeypatch):
    """Serves `server.folder` at `server.url`, on loopback. Has `requests`, and `cut_off` to halve every reply."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    folder = tmp_path_factory.mktemp("served")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Files, directory=folder)) as httpd:
        httpd.folder, httpd.url = folder, f"http://127.0.0.1:{httpd.server_port}"
        httpd.cut_off, httpd.requests = False, []
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield httpd
        httpd.shutdown()
    shutil.rmtree(folder)


def write_pictures(root, domains=("art", "photo", "sketch"), classes=("cat", "dog", "owl"), count=7, side=32):
    """`<domain>/<class>/<n>.png`: noise, brighter in the channel of its class, so that there is something to learn."""
    rng = np.random.default_rng(0)
    for domain, (number, label), n in product(domains, enumerate(classes), range(count)):
        pixels = rng.integers(0, 160, (side, side, 3), dtype=np.uint8)
        pixels[..., number % 3] += np.uint8(rng.integers(90))
        (root / domain / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(root / domain / label / f"{n}.png")
    return root


@pytest.fixture(scope="session")
def make_pictures():
    return write_pictures


@pytest.fixture(scope="session")
def pictures(tmp_path_factory):
    """Three domains of three classes of seven images. Leave them as they are."""
    return write_pictures(tmp_path_factory.mktemp("pictures"))


@pytest.fixture(scope="session")
def tiny(pictures, tmp_path_factory):
    """An overlay that makes any training config take a second, on `pictures` with sketch held out."""
    overlay = {
        "overlay": True,
        "data": {"root": str(pictures), "target": "sketch", "size": 32, "per_domain": 3, "val_fraction": 0.4},
        "model": {"backbone": "test_resnet", "weights": "random"},
        "trainer": {"max_steps": 4, "val_every": 2, "save_every": 2, "log_every": 1},
    }
    overlay["trainer"] |= {"device": "cpu", "precision": "float32"}
    path = tmp_path_factory.mktemp("configs") / "tiny.yaml"
    path.write_text(json.dumps(overlay))
    return str(path)


@pytest.fixture(scope="session")
def tiny_run(tiny, tmp_path_factory):
    """A finished SagNet run on `pictures`. Leave its files as they are."""
    out = tmp_path_factory.mktemp("tiny") / "run"
    flags = ["--trainer.max_steps=20", "--trainer.val_every=10", "--trainer.save_every=20", "--optimizer.lr=0.03"]
    assert main(["train", "-c", "pacs/sagnet", tiny, f"--out={out}", "--data.augment.hue=0", *flags]) == 0
    return out


@pytest.fixture
def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


@pytest.fixture(scope="session")
def vit_file(tmp_path_factory):
    """Weights of a tiny ViT for 32 px, as if pretrained."""
    torch.manual_seed(0)
    path = tmp_path_factory.mktemp("weights") / "vit.safetensors"
    save_file(empty_backbone("test_vit", 0, 32).state_dict(), path)
    return path


@pytest.fixture(scope="session")
def vit(vit_file):
    """Flags that put the tiny ViT into a run."""
    return ["--model.backbone=test_vit", f"--model.weights={vit_file}"]


@pytest.fixture(scope="session")
def tiny_clip(tmp_path_factory):
    """An open_clip model whose image tower is as wide as the tiny ViT, and its name for `model.text.tower`."""
    open_clip = pytest.importorskip("open_clip")
    folder = tmp_path_factory.mktemp("clip")
    vision = {"image_size": 32, "patch_size": 16, "width": 64, "layers": 1}
    config = {"embed_dim": 24, "vision_cfg": vision, "text_cfg": {"width": 16, "heads": 1, "layers": 1}}
    (folder / "tiny-clip.json").write_text(json.dumps(config))
    open_clip.add_model_config(folder)
    torch.manual_seed(0)
    model = open_clip.create_model("tiny-clip").eval()
    save_file(model.state_dict(), folder / "clip.safetensors")
    return model, f"tiny-clip:{folder / 'clip.safetensors'}"


@pytest.fixture
def passes():
    """The sizes of the batches that reach a network's first layer during the test."""
    seen = []

    def watch(module, inputs):
        if isinstance(module, torch.nn.Conv2d) and module.in_channels == 3:
            seen.append(len(inputs[0]))

    with torch.nn.modules.module.register_module_forward_pre_hook(watch):
        yield seen


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SAGNET_RP_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not shutil.which("chromium"):
        pytest.skip("needs chromium")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"))
