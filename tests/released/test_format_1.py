"""What the release of format 1 stored opens whole: its own code, from git, writes the files for today's to read."""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from sagnet_rp import load_model
from sagnet_rp.settings.loading import flatten, resolve
from sagnet_rp.settings.train import TrainSettings

RELEASE = "6a98fcb"
LAYER = """
from sagnet_rp.layers import MixStyle

class Mine(MixStyle):
    def forward(self, features, context):
        context.add_loss("size", 0.01 * features.square().mean())
        return super().forward(features, context)
"""
TRAINING = {
    "sagnet": ["-c", "pacs/sagnet", "--optimizer.classifier_lr_factor=3"],
    "rp": ["-c", "pacs/best", "a1", "--trainer.accumulate=2"],
    "mixstyle": ["-c", "pacs/mixstyle", "--average.kind=ema", "--average.start=0.2", "--average.norm_batches=1"],
    "mine": ["-c", "pacs/erm", "--method=mine", "--layers.mine.class=mine.py:Mine", "--layers.mine.strides=4"],
}
RESUMABLE = {name: ["train", *flags, "-c", "tiny.yaml"] for name, flags in TRAINING.items()}
RESUMABLE["decoder"] = [
    *("train-decoder", "--content=data/photo/cat", "--style=data/art/cat", "--encoder=encoder.pth", "--steps=2"),
    *("--crops.batch_size=1", "--crops.resize=32", "--crops.sides=32", "--save_every=1", "--workers=0"),
    *("--device=cpu", "--precision=float32"),
]
OTHERS = {
    "evaluate": ["evaluate", "whole/sagnet", "--device=cpu"],
    "predict": ["predict", "whole/sagnet", "data/sketch", "--device=cpu"],
    "export": ["export", "whole/sagnet", "--format=safetensors"],
    "stylize": [
        *("stylize", "--content=data/photo/cat", "--style=data/art/cat/0.png", "--out=stylized", "--rp=fast"),
        *("--encoder=encoder.pth", "--decoder=whole/decoder", "--device=cpu", "--precision=float32"),
    ],
}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    wanted = ["git", "archive", RELEASE, "sagnet_rp", "datamodules", "configs"]
    archive = shutil.which("git") and subprocess.run(wanted, cwd=Path(__file__).parents[2], capture_output=True)
    if not archive or archive.returncode:
        pytest.skip(f"needs a git checkout that has commit {RELEASE}")
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extraction_filter = lambda member, _: member
        tar.extractall(folder)
    return folder


@pytest.fixture(scope="module")
def written(source, tiny, pictures, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    shutil.copy(tiny, folder / "tiny.yaml")
    shutil.copytree(pictures, folder / "data")
    (folder / "mine.py").write_text(LAYER)
    script, commands = Path(__file__).with_name("write_with_release.py"), {"resumable": RESUMABLE, "others": OTHERS}
    environment = os.environ | {"PYTHONPATH": str(source), "OMP_NUM_THREADS": str(torch.get_num_threads())}
    subprocess.run([sys.executable, script, json.dumps(commands)], cwd=folder, env=environment, check=True)
    return folder


@pytest.fixture
def printed(written, monkeypatch):
    """What the release's commands printed. The test runs in the folder where they ran."""
    monkeypatch.chdir(written)
    return json.loads(Path("printed.json").read_text())


def holds(new, old):
    """Whether everything in `old` is in `new`, which may have further keys."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == pytest.approx(old, abs=1e-6) if isinstance(old, float) else new == old


@pytest.mark.parametrize("command", ["evaluate", "predict"])
def test_a_finished_run_gives_the_same_answers(cli, printed, command):
    assert holds(cli(*OTHERS[command], "--json").json, printed[command])


def test_a_finished_run_exports_the_same_model(cli, printed, tmp_path):
    assert cli(*OTHERS["export"], "--out", tmp_path).status == 0
    folders = tmp_path, Path("whole/sagnet/export")
    torch.testing.assert_close(*(load_file(folder / "model.safetensors") for folder in folders), rtol=0, atol=0)
    assert holds(*(json.loads((folder / "config.json").read_text()) for folder in folders))


@pytest.mark.parametrize("name", TRAINING)
def test_a_broken_run_resumes_to_the_same_weights(cli, printed, name):
    assert "Resuming" in cli(*RESUMABLE[name], f"--out=broken/{name}").err
    runs = [Path(kind, name) for kind in ("broken", "whole")]
    torch.testing.assert_close(*(load_model(run).state_dict() for run in runs), rtol=0, atol=0)
    new, old = (torch.load(run / "checkpoints/last.ckpt") for run in runs)
    torch.testing.assert_close(new["state_dict"], old["state_dict"], rtol=0, atol=0)
    assert set(old["callbacks"]) <= set(new["callbacks"])


@pytest.mark.parametrize("name", TRAINING)
def test_a_finished_run_is_kept_and_pools_with_a_new_one(cli, printed, tmp_path, name):
    assert "stored result" in cli(*RESUMABLE[name], f"--out=whole/{name}").err
    assert cli("train", "-c", f"whole/{name}/config.yaml", "--seed=1", "--out", tmp_path).status == 0
    (table,) = cli("report", f"whole/{name}", tmp_path, "--json").json["tables"]
    assert [row["cells"]["sketch"]["n"] for row in table["rows"]] == [2]


def test_a_broken_decoder_resumes_to_the_same_weights(cli, printed):
    assert cli(*RESUMABLE["decoder"], "--out=broken/decoder", "--json").json["resumed_at"] == 1
    states = (torch.load(f"{kind}/decoder/decoder.pth")["state"] for kind in ("broken", "whole"))
    torch.testing.assert_close(*states, rtol=0, atol=1e-7)


def test_a_folder_job_knows_what_it_has_made(cli, printed):
    before = Path("stylized/0.png").read_bytes()
    Path("stylized/0.png").unlink()
    report = cli(*OTHERS["stylize"], "--json").json
    assert (report["written"], report["skipped"]) == (1, 6) and Path("stylized/0.png").read_bytes() == before


def test_every_shipped_config_keeps_its_meaning(source):
    script = """
import json
from sagnet_rp.settings.loading import resolve, shipped_configs
from sagnet_rp.settings.train import TrainSettings
names = [name for name in shipped_configs() if not name.startswith("decoder/")]
print(json.dumps({name: resolve(TrainSettings, [name]).protocol() for name in names}))
"""
    released = json.loads(subprocess.check_output([sys.executable, "-c", script], cwd=source))
    defaults = flatten(TrainSettings().tree())
    assert len(released) == 30
    for name, old in released.items():
        new = resolve(TrainSettings, [name]).protocol()
        assert {key: value for key, value in new.items() if key in old or value != defaults[key]} == old, name
