import base64
import csv
import errno
import io
import json
import os
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import torch
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image, ImageOps
from torch import nn

from sagnet_rp import load_model
from sagnet_rp.deploy.evaluate import evaluate
from sagnet_rp.errors import UserError
from sagnet_rp.evaluation.charts import confusion_figure
from sagnet_rp.evaluation.page import saliency
from sagnet_rp.loading.preprocessing import Preprocessing
from sagnet_rp.models.classifier import Classifier
from sagnet_rp.runs.result import read_further_scores


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.texts = set(), [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data.strip())


def test_the_csv_and_the_page_agree_with_the_model(run):
    found = evaluate(run, device="cpu")
    assert (found.predictions, found.report) == (run / "predictions.csv", run / "report.html") and not found.kept
    rows = [*csv.DictReader(found.predictions.read_text().splitlines())]
    model = load_model(run)
    expected = model(torch.stack([model.preprocessing(row["path"]) for row in rows])).softmax(1)
    given = torch.tensor([[float(row[f"p({name})"]) for name in model.classes] for row in rows])
    torch.testing.assert_close(given, expected, atol=1e-5, rtol=0)
    assert all(row["true_label"] == Path(row["path"]).parent.name for row in rows)
    for domain, line in found.to_dataframe().iterrows():
        right = [row["correct"] == "True" for row in rows if row["domain"] == domain]
        assert (line["images"], line["accuracy"]) == (len(right), pytest.approx(np.mean(right)))

    page = Page(found.report)
    assert "script" not in page.tags and all(source.startswith("data:image/") for source in page.sources)
    assert "h3" in page.tags and not any("<" in text for text in page.texts)
    assert {f"{round(7 * share)}/7" for share in found.class_accuracy["sketch"].values()} <= {*page.texts}
    assert "one left-out site scored" in found.outlook and found.outlook in page.texts
    wrong = [row for row in rows if row["domain"] == "sketch" and row["correct"] == "False"]
    surest = sorted(wrong, key=lambda row: -float(row["confidence"]))[:12]
    assert surest and [text for text in page.texts if text.startswith("sketch/")][: len(surest)] == [
        "/".join(Path(row["path"]).parts[-3:]) for row in surest
    ]
    charts = b"".join(base64.b64decode(source.partition(",")[2]) for source in page.sources if "svg" in source[:20])
    assert all(title in charts for title in (b"Training loss", b"Validation accuracy", b"confidence"))


def test_odd_names_stay_text(cli, tiny, make_pictures, tmp_path):
    names = ("<script>alert(1)", '=a&b"', "$x_$ \x1b")
    root = make_pictures(tmp_path / "data", ("<i>one", "sketch"), names, count=3)
    for path in [*root.glob("sketch/*/*.png")]:
        path.rename(path.with_name(os.fsdecode(b"<u>caf\xe9\n") + path.name))
    assert cli("train", "-c", "pacs/erm", tiny, "--data.root", root, "--out", tmp_path / "run").status == 0
    assert cli("evaluate", tmp_path / "run").status == 0
    page = Page(tmp_path / "run/report.html")
    assert not page.tags & {"script", "i", "u"} and {*names[:2], "<i>one"} <= {*page.texts}
    assert any("<u>caf" in text for text in page.texts)
    rows = [*csv.DictReader(io.StringIO((tmp_path / "run/predictions.csv").read_text()))]
    assert {row["true_label"] for row in rows} == {names[0], f"'{names[1]}", names[2]}
    for flags in ([], ["--json"], ["--csv"], ["--csv", tmp_path / "p.csv"]):
        outcome = cli("predict", tmp_path / "run", root / "sketch", *flags)
        assert outcome.status == 0 and (outcome.out + outcome.err).encode()
    assert cli("adapt", tmp_path / "run", root / "sketch", "--out", tmp_path / "adapted").status == 0


@pytest.mark.usefixtures("undrawn")
def test_other_data_is_kept_and_overwrites_nothing(old_run, tmp_path, make_pictures, contents):
    moved = shutil.copytree(tmp_path / "data", tmp_path / "moved")
    own = evaluate(old_run, data={"root": moved})
    assert own.report == old_run / "report.html" and (old_run / "calibration.json").exists()
    before = contents(old_run)

    for path in moved.rglob("*.png"):
        ImageOps.invert(Image.open(path)).save(path)
    inverted = evaluate(old_run, **{"data.root": moved})
    site = evaluate(old_run, data={"root": make_pictures(tmp_path / "new", ["lab"], ["cat", "dog"], side=33)})
    assert before.items() <= contents(old_run).items() and inverted.report != site.report
    assert site.roles == {"lab": "held out"} and inverted.target_accuracy != own.target_accuracy

    kept = {scores.data_name: scores for scores in read_further_scores(old_run)}
    assert {name: scores.target_scores for name, scores in kept.items()} == {
        "moved": inverted.target_scores,
        "new": site.target_scores,
    }
    assert kept["moved"].data != json.loads((old_run / "result.json").read_text())["inputs"]["data"]


@pytest.mark.usefixtures("undrawn")
def test_a_source_is_never_called_held_out(run):
    found = evaluate(run, data={"target": "art"})
    assert found.roles == {"art": "trained on"} and not found.kept and not (run / "report.html").exists()


@pytest.mark.usefixtures("undrawn")
def test_nor_is_a_source_of_the_run_that_was_continued(cli, tiny, run, tmp_path):
    flags = ["--data.sources=photo", "--model.weights", run, "--out", tmp_path / "next"]
    assert cli("train", "-c", "pacs/erm", tiny, *flags).status == 0
    assert evaluate(tmp_path / "next", data={"target": "art"}).roles == {"art": "trained on"}
    assert "another run's folder" in cli("export", run, "--out", tmp_path / "next").err


def test_no_output_replaces_an_input(cli, old_run, tmp_path, contents):
    data = tmp_path / "data"
    listing = data / "predictions.csv"
    lines = [f"{path.relative_to(data)},{path.parent.name},lab" for path in data.glob("sketch/*/*.png")]
    listing.write_text("\n".join(["path,label,domain", *lines]))
    before = contents(data)
    for command in (
        ["evaluate", old_run, "--plot", data / "art/cat/0.png"],
        ["evaluate", old_run, "--data.root", listing, "--out", data],
        ["predict", old_run, listing, "--csv", listing],
    ):
        outcome = cli(*command)
        assert outcome.status == 2 and "would overwrite" in outcome.err
    assert contents(data) == before
    with pytest.raises(UserError, match="must end in"):
        evaluate(old_run, plot=old_run / "result.json")


@pytest.mark.parametrize("code", [errno.EROFS, errno.ENOSPC])
@pytest.mark.usefixtures("undrawn")
def test_a_read_only_run_is_scored_and_a_full_disk_is_named(cli, run, tmp_path, monkeypatch, contents, code):
    def refuse(descriptor):
        raise OSError(code, os.strerror(code))

    assert cli("export", run, "--format=safetensors").status == 0
    before = contents(run)
    monkeypatch.setattr(os, "fsync", refuse)
    outcome = cli("evaluate", run, "--json")
    if code == errno.EROFS:
        assert outcome.json["target_accuracy"] and outcome.json["report"] is None and "read-only" in outcome.err
    else:
        assert outcome.status == 2 and "predictions.csv: No space" in outcome.err
        assert "config.json: No space" in cli("export", run, "--format=safetensors", "--overwrite").err
        site = Path(json.loads((run / "run.json").read_text())["settings"]["data"]["root"], "sketch")
        assert "selected.ckpt: No space" in cli("adapt", run, site, "--out", tmp_path / "adapted").err
    assert contents(run) == before and [*tmp_path.iterdir()] == [run]


@pytest.mark.parametrize("classes", [2, 7])
def test_the_confusion_image_holds_its_titles(classes):
    panels = {f"{'WAREHOUSE camera ' * n}{n} (validation)": np.eye(classes, dtype=int) for n in (0, 1, 3, 9)}
    figure = confusion_figure(panels, [f"a rather long class name {n}" for n in range(classes)])
    FigureCanvasAgg(figure).draw()
    boxes = [axes.title.get_window_extent() for axes in figure.axes]
    assert all(figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max) for box in boxes)
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)


class RedOrGreen(nn.Module):
    """Class 0 is the mean of red, and class 1 that of green, in the left half alone."""

    def __init__(self, tokens):
        super().__init__()
        self.scale, self.tokens = nn.Parameter(torch.ones(())), tokens

    def forward_features(self, images):
        left = torch.arange(images.shape[3]) < images.shape[3] // 2
        features = self.scale * images[:, :2].square() * left
        return features.flatten(2) if self.tokens else features

    def forward_head(self, features):
        return features.flatten(2).mean(2)


@pytest.mark.parametrize("tokens", [False, True])
def test_saliency_lies_where_the_class_was_found(tokens):
    model = Classifier("", RedOrGreen(tokens), "rg", Preprocessing(56, None, (0, 0, 0), (1, 1, 1)))
    view = torch.zeros(56, 56, 3, dtype=torch.uint8)
    view[8:16, 8:16, 0] = view[40:48, 40:48, 0] = 255
    heat = saliency(model, view, 0)
    if tokens:
        assert heat is None
        return
    assert heat[10:14, 10:14].min() > 0.9 and heat[20:].max() == heat[:, 20:].max() == 0
