"""No command loses a file, and odd requests end in a result or a message."""

import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image

from sagnet_rp import evaluate, export, predict, report, train
from sagnet_rp.errors import UserError
from sagnet_rp.files.figures import new_figure, save_figure
from sagnet_rp.loading.preprocessing import Preprocessing


@pytest.fixture(autouse=True)
def folder(tiny_run, pictures, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, source in {"run": tiny_run, "other": tiny_run, "data": pictures}.items():
        shutil.copytree(source, name)
    Path("labels.csv").write_text("path,label\n")


def test_nothing_but_an_earlier_output_is_replaced(cli):
    evaluate("other")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    for call in [
        lambda: predict("run", "data", csv="other/checkpoints/selected.ckpt"),
        lambda: predict("run", "data", csv="run/checkpoints/last.ckpt"),
        lambda: predict("run", "data", csv="labels.csv"),
        lambda: predict("run", "data", csv="other/predictions.csv"),
        lambda: evaluate("run", out="other"),
        lambda: evaluate("run", plot="data/art/cat/0.png"),
        lambda: report("run", out="labels.csv"),
        lambda: report("run", out="other/calibration.json"),
        lambda: report("run", chart="data/art/cat/0.png"),
    ]:
        with pytest.raises(UserError):
            call()
    for sheet in ("data/art/cat/0.png", "s.txt", "data"):
        assert cli("data", "check", "data", "--sheet", sheet).status == 2
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before


@pytest.mark.parametrize("suffix", [".png", ".pdf", ".svg", ".eps", ".jpg", ".tif", ".webp"])
def test_an_earlier_figure_is_replaced(suffix):
    for _ in range(2):
        save_figure(new_figure(2, 2), Path(f"chart{suffix}"))
    assert Path(f"chart{suffix}").stat().st_size > 100


def test_an_export_leaves_no_older_model_behind():
    folder = export("run", format="safetensors").folder
    shutil.copy(folder / "config.json", folder / "model.onnx")
    export("run", format="safetensors", overwrite=True)
    assert not (folder / "model.onnx").exists()


def test_inference_mode_is_no_obstacle(tiny):
    with torch.inference_mode():
        assert evaluate(train(tiny, out="new")).report.exists()


@pytest.mark.parametrize("tuning", ["probe", "fine_tune"])
def test_a_target_may_look_like_markup_or_a_pattern(cli, tiny, tuning):
    Path("data/sketch").rename("data/[red]x")
    flags = ["-c", "erm", tuning, tiny, "--data.root=data"]
    assert "[red]x" in cli("train", *flags, "--data.target=[red]x").out
    assert "[red]x" in cli("evaluate", next(Path("runs/erm").glob("*/seed0"))).out


def test_black_images_and_huge_seeds_get_a_message(cli, tiny):
    assert "seed" in cli("train", "-c", tiny, f"--seed={2**64}").err
    assert cli("train", "-c", tiny, f"--seed={2**63 - 1}", "--adaptation.target_share=1").status == 0
    for number, path in enumerate(Path("data").rglob("*.png")):
        Image.new("RGB", (32, 32 + number)).save(path)
    assert cli("train", "-c", "probe", tiny, "--data.root=data").status in (0, 2)


def test_a_model_that_gives_nan_labels_nothing():
    stored = torch.load("run/checkpoints/selected.ckpt")
    stored["state_dict"]["bn1.running_var"].fill_(-1)
    torch.save(stored, "run/checkpoints/selected.ckpt")
    with pytest.raises(UserError, match="not finite"):
        predict("run", "data/art")


def test_published_figures_may_have_columns_of_text():
    Path("paper.csv").write_text("method,backbone,art,photo,sketch,mean\nTheirs,ResNet-18,1,2,70.1,24.4\n")
    assert report("run", published="paper.csv").tables[0].rows[-1].cells["sketch"].mean == pytest.approx(0.701)


def test_every_batch_counts_toward_the_limit(cli, tiny):
    assert "megapixels" in cli("train", "-c", tiny, "--adaptation.target_share=1", "--adaptation.per_batch=999999").err
    assert (
        "megapixels"
        in cli("train-decoder", "--content=data", "--style=data", "--out=d", "--crops.batch_size=99999").err
    )
    assert Preprocessing(4096, None, (), ()).at_once(64) == 1
