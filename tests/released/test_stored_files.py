"""What the earlier releases stored opens whole. `write_with_release.py` tells how the files were made."""

import io
import json
import os
import runpy
import shutil
import subprocess
import sys
import tarfile
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from sagnet_rp import load_model

HERE = Path(__file__).parent
WRITER = SimpleNamespace(**runpy.run_path(str(HERE / "write_with_release.py")))
FIRST, LATER, SECOND = "6a98fcb", "5b84287", "2a80aeb"
"""The first two wrote format 1, and the last wrote format 2."""
RUNS = [*product([FIRST], WRITER.FIRST), *product([LATER, SECOND], WRITER.RESUMABLE)]
FINISHED = ("whole/sagnet", "frozen", "auto", "adapted", "whole/student", "whole/continued")
MODELS = [(FIRST, "whole/sagnet"), *product([LATER, SECOND], FINISHED)]
GONE = {
    "format",
    "sagnet_rp_format",
    "kept",
    "estimated_accuracy",
    "unfamiliar",
    "cuts",
    "familiar_logit",
    "accuracy_confidence",
    "outlook",
}
"""Versions, a file's name, a sentence, and the guesses that certificates have replaced."""


@pytest.fixture
def stored(release, tmp_path, monkeypatch):
    """What the release's commands printed. The test runs in a fresh copy of the folder where they ran."""
    with tarfile.open(HERE / f"{release}.tar.xz") as tar:
        tar.extractall(tmp_path, filter="data")
    for file in [*tmp_path.rglob("*.json"), *tmp_path.rglob("*.yaml"), *tmp_path.rglob("*.csv")]:
        file.write_text(file.read_text().replace("/tmp/stored", str(tmp_path)))
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("printed.json").read_text())


def holds(new, old):
    """Whether everything in `old` is in `new`, which may have further keys."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items() if key not in GONE)
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == pytest.approx(old, abs=1e-4) if isinstance(old, float) else new == old


@pytest.mark.parametrize(("release", "run"), MODELS)
def test_a_finished_run_gives_the_same_answers(cli, stored, run):
    assert holds(cli("predict", run, "data/sketch", "--device=cpu", "--json").json, stored[f"predict {run}"])
    assert holds(cli("evaluate", run, "--device=cpu", "--json").json, stored[f"evaluate {run}"])


@pytest.mark.parametrize("release", [FIRST, LATER, SECOND])
def test_a_finished_run_exports_the_same_model(cli, stored):
    assert cli("export", "whole/sagnet", "--format=safetensors", "--out=again").status == 0
    folders = Path("again"), Path("exported")
    torch.testing.assert_close(*(load_file(folder / "model.safetensors") for folder in folders), rtol=0, atol=0)
    assert holds(*(json.loads((folder / "config.json").read_text()) for folder in folders))


@pytest.mark.parametrize(("release", "name"), RUNS)
def test_a_broken_run_resumes_to_the_same_weights(cli, stored, release, name):
    command = WRITER.RESUMABLE[name]
    if name == "custom" and release != SECOND:  # which has improved since
        assert "with -c broken/custom/config.yaml" in cli(*command, "--out=broken/custom").err
        command = ["train", "-c", "broken/custom/config.yaml"]
    outcome = cli(*command, f"--out=broken/{name}")
    assert outcome.status == 0 and "Resuming" in outcome.err, outcome.err
    runs = [Path(kind, name) for kind in ("broken", "whole")]
    torch.testing.assert_close(*(load_model(run).state_dict() for run in runs), rtol=1e-3, atol=2e-4)
    new, old = (torch.load(run / "checkpoints/last.ckpt") for run in runs)
    torch.testing.assert_close(new["state_dict"], old["state_dict"], rtol=1e-3, atol=2e-4)


@pytest.mark.parametrize(("release", "name"), [run for run in RUNS if run[1] != "mine"])
def test_a_finished_run_is_kept_and_pools_with_a_new_one(cli, stored, name):
    config = f"whole/{name}/config.yaml"
    assert "stored result" in cli("train", "-c", config, f"--out=whole/{name}").err
    assert cli("train", "-c", config, "--seed=1", "--out=new").status == 0
    table, *_ = cli("report", f"whole/{name}", "new", "--json").json["tables"]
    assert [row["cells"]["sketch"]["n"] for row in table["rows"]] == [2]


@pytest.mark.parametrize("release", [FIRST])
def test_the_first_releases_crops_never_pool_with_todays(cli, stored):
    assert cli(*WRITER.RESUMABLE["custom"], "--seed=1", "--out=new").status == 0
    (table,) = cli("report", "whole/custom", "new", "--json").json["tables"]
    assert [row["cells"]["sketch"]["n"] for row in table["rows"]] == [1, 1]


@pytest.mark.parametrize("release", [LATER, SECOND])
def test_a_frozen_run_and_auto_are_kept(cli, stored):
    assert "stored result" in cli(*WRITER.FROZEN).err
    assert cli(*WRITER.FROZEN[:-1], "--seed=1", "--out=new").status == 0
    (table,) = cli("report", "frozen", "new", "--json").json["tables"]
    assert [row["cells"]["sketch"]["n"] for row in table["rows"]] == [2]
    before = json.loads(Path("auto/auto.json").read_text())
    again = cli(*WRITER.AUTO, "--json")
    assert "stored result" in again.err and again.json["estimate"] == before["estimate"]


@pytest.mark.parametrize("release", [FIRST, LATER, SECOND])
def test_an_edited_class_does_not_resume(cli, stored):
    Path("mine.py").write_text(WRITER.LAYER.replace("0.01", "0.02"))
    assert "layers.mine changed" in cli(*WRITER.RESUMABLE["mine"], "--out=broken/mine").err


@pytest.mark.parametrize(
    ("release", "start"), [(FIRST, "whole/sagnet"), *product([LATER, SECOND], ["whole/sagnet", "exported"])]
)
def test_a_stored_model_knows_what_it_has_seen(cli, stored, start):
    command = ["train", "-c", "pacs/erm", "tiny.yaml", f"--model.weights={start}"]
    assert cli(*command, "--out=same", "--json").json["target_roles"] == {"sketch": "held out"}
    shutil.copytree("data", "renamed")
    Path("renamed/art").rename("renamed/new")
    assert "none can be scored" in cli(*command, "--data.root=renamed", "--data.target=new", "--out=leak").err


@pytest.mark.parametrize(
    ("release", "start", "role"),
    [*product([LATER, SECOND], ["adapted", "whole/student"], ["after adapting"]), (LATER, "bare.ckpt", "unverified")],
)
def test_no_stored_model_passes_as_held_out_unless_it_is(cli, stored, start, role):
    shutil.copy("whole/sagnet/checkpoints/selected.ckpt", "bare.ckpt")
    result = cli("train", "-c", "pacs/erm", "tiny.yaml", f"--model.weights={start}", "--out=next", "--json").json
    assert result["target_roles"] == {"sketch": role}


@pytest.mark.parametrize("release", [FIRST])
def test_a_run_that_stored_no_split_asks_for_its_data_once_that_has_changed(cli, stored):
    shutil.copytree("data", "as it was")
    Path("data/art/cat/0.png").unlink()
    command = ["train", "-c", "pacs/erm", "tiny.yaml", "--model.weights=whole/sagnet", "--out=next"]
    assert "--data.earlier" in cli(*command).err
    assert cli(*command, "--data.earlier=as it was", "--json").json["target_roles"] == {"sketch": "held out"}


@pytest.mark.parametrize("release", [FIRST, LATER, SECOND])
def test_a_stored_model_knows_its_images_in_another_format(cli, stored):
    for file in Path("data/art").glob("*/*.png"):
        copy = Path("bitmaps/new", file.parent.name, file.stem + ".bmp")
        copy.parent.mkdir(parents=True, exist_ok=True)
        Image.open(file).save(copy)
    assert cli("evaluate", "whole/sagnet", "--data.root=bitmaps", "--json").json["roles"] == {"new": "trained on"}


@pytest.mark.parametrize("release", [SECOND])
def test_a_certificate_keeps_its_promise_in_predict_the_page_and_the_export(cli, stored):
    assert holds(cli(*WRITER.PROMISE, "--json").json, stored["promise"])
    assert cli("evaluate", "taught", "--device=cpu").status == 0
    assert "99.0%" in Path("taught/report.html").read_text("utf-8")
    assert cli("export", "taught", "--format=safetensors", "--out=again").status == 0
    new, old = (json.loads(Path(folder, "config.json").read_text())["certificate"] for folder in ("again", "certified"))
    assert holds(new["promises"], old["promises"]) and new["temperature"] == old["temperature"]


@pytest.mark.parametrize("release", [SECOND])
def test_a_saved_file_of_labels_certifies_the_same_accuracy(cli, stored):
    old = stored["certify"]["certificates"]["taught"]
    new = cli("certify", "taught", "--labels=audit.csv", "--random", "--device=cpu", "--json").json
    assert holds(new["certificates"]["taught"], {key: old[key] for key in ("site", "overall", "cannot_tell")})


@pytest.fixture(scope="module")
def styled(tmp_path_factory):
    """A decoder is too large to check in, so the release's own code, from git, writes it."""
    wanted = ["git", "archive", FIRST, "sagnet_rp", "datamodules", "configs"]
    archive = shutil.which("git") and subprocess.run(wanted, cwd=HERE.parents[1], capture_output=True)
    if not archive or archive.returncode:
        pytest.skip(f"needs a git checkout that has commit {FIRST}")
    source, folder = tmp_path_factory.mktemp("release"), tmp_path_factory.mktemp("styled")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extractall(source, filter="data")
    environment = os.environ | {"PYTHONPATH": str(source), "OMP_NUM_THREADS": str(torch.get_num_threads())}
    subprocess.run([sys.executable, HERE / "write_with_release.py", "style"], cwd=folder, env=environment, check=True)
    return folder


def test_a_broken_decoder_resumes_to_the_same_weights(cli, styled, monkeypatch):
    monkeypatch.chdir(styled)
    assert cli(*WRITER.DECODER, "--out=broken/decoder", "--json").json["resumed_at"] == 1
    states = (torch.load(f"{kind}/decoder/decoder.pth")["state"] for kind in ("broken", "whole"))
    torch.testing.assert_close(*states, rtol=0, atol=1e-7)


def test_a_folder_job_knows_what_it_has_made(cli, styled, monkeypatch):
    monkeypatch.chdir(styled)
    before = Path("stylized/0.png").read_bytes()
    Path("stylized/0.png").unlink()
    report = cli(*WRITER.STYLIZE, "--json").json
    assert (report["written"], report["skipped"]) == (1, 6) and Path("stylized/0.png").read_bytes() == before
