import csv
import json
import re
import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image

from sagnet_rp import load_model, predict
from sagnet_rp.deploy.predict import Labeller
from sagnet_rp.deploy.promising import Limits

PAGE = (Path(__file__).parents[2] / "docs/deploy.md").read_text()
OURS = re.findall("```python\n(.*?)```", PAGE, re.DOTALL)[0]


@pytest.fixture
def folder(tiny_run, pictures, tmp_path, monkeypatch):
    """The current folder, with the run and the image that the docs page names."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny_run, "runs/first")
    Image.open(pictures / "sketch/dog/0.png").resize((75, 50)).save("image.jpg")
    return tmp_path


def test_predict_gives_the_models_probabilities_and_names_bad_files(cli, folder, pictures):
    shutil.copy("image.jpg", "=sum.jpg")
    Path("bad.png").write_text("text")
    outcome = cli("predict", "runs/first", "=sum.jpg", "bad.png", pictures / "sketch", "--csv=p.csv", "--json")
    assert outcome.status == 2 and "bad.png: not an image" in outcome.err
    found, rows = json.loads(outcome.out)["predictions"], [*csv.DictReader(Path("p.csv").read_text().splitlines())]
    model = load_model("runs/first")
    expected = model(model.preprocessing("image.jpg")[None]).softmax(1)[0].tolist()
    assert [*found[0]["probabilities"].values()] == pytest.approx(expected, abs=1e-5)
    assert rows[0]["path"] == "'=sum.jpg" and [row["label"] for row in rows] == [one["label"] for one in found]
    accuracy = sum(one["label"] == Path(one["path"]).parent.name for one in found[1:]) / 21
    assert accuracy == json.loads(Path("runs/first/result.json").read_text())["target_accuracy"]["sketch"]
    assert found[0]["label"] in cli("predict", "runs/first", "image.jpg").out


def test_the_manuals_program_gives_the_runs_prediction(cli, folder):
    expected = cli("predict", "runs/first", "image.jpg", "--json").json["predictions"][0]["probabilities"]
    exec(OURS, names := {})
    assert names["probabilities"].tolist() == pytest.approx([*expected.values()], abs=1e-4)


def test_a_skipped_file_that_looks_like_an_image_is_a_failure(cli, site):
    shutil.copy(site / "r/0.png", site / "scan")
    outcome = cli("predict", "run", site, "--csv", "labels.csv")
    assert outcome.status == 2 and "error: clinic/scan" in outcome.err
    assert len(Path("labels.csv").read_text().splitlines()) == 121


def test_rows_come_before_the_last_images_are_read(site, monkeypatch):
    monkeypatch.setattr("sagnet_rp.deploy.predict.AT_A_TIME", 50)
    labeller = Labeller("run", [site], Limits(), False, None, False, None, "cpu")
    rows = iter(labeller)
    next(rows)
    Path(labeller.samples[-1].path).unlink()
    assert len([*rows]) == 118 and len(labeller.found.errors) == 1


def test_a_group_gets_the_label_of_its_mean_logits(cli, site, write_labels):
    paths = [site / name for name in ("g/1.png", "r/0.png", "r/3.png", "b/2.png")]
    write_labels("images.csv", paths, [""] * 4, ["P1", "p1", "P1", ""])
    each = torch.tensor([[*one.probabilities.values()] for one in predict("run", paths).predictions])
    group, single = predict("run", "images.csv", by_group=True).predictions
    assert (group.group, group.label, Path(group.path).parent.name, single.label) == ("P1", "r", "r", "b")
    assert [*group.probabilities.values()] == pytest.approx(each[:3].log().mean(0).softmax(0).tolist(), abs=1e-4)
    assert "needs groups" in cli("predict", "run", site, "--by-group").err
