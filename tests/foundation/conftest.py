import json

import pytest
import torch
from safetensors.torch import save_file

from sagnet_rp.models.backbones import empty_backbone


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
