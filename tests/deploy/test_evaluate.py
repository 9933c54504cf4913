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
from PIL import Image, ImageOps

from sagnet_rp import certify, load_model, train
from sagnet_rp.deploy.evaluate import evaluate
from sagnet_rp.errors import UserError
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
        "moved": {"sketch": inverted.target_scores["sketch"]},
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
        assert "README.md: No space" in cli("export", run, "--format=safetensors", "--overwrite").err
        site = Path(json.loads((run / "run.json").read_text())["settings"]["data"]["root"], "sketch")
        assert "selected.ckpt: No space" in cli("adapt", run, site, "--out", tmp_path / "adapted").err
    assert contents(run) == before and [*tmp_path.iterdir()] == [run]


@pytest.mark.usefixtures("undrawn")
def test_a_new_folder_of_classes_is_scored_whole_and_is_no_validation(tiny, photograph, tmp_path):
    run = train(
        "probe", tiny, data={"root": photograph(tmp_path / "old", "rgb" * 20), "target": []}, out=tmp_path / "run"
    )
    found = evaluate(run, data={"root": photograph(tmp_path / "new", "rgb" * 20)})
    assert found.images == {"all": 60} and found.roles == {"all": "held out"} and found.val_accuracy is None


@pytest.mark.usefixtures("undrawn")
def test_fresh_images_of_a_source_are_all_scored_as_a_known_site(site, photograph):
    photograph("later/north", "bgr" * 7, 5)
    found = evaluate("run", data={"root": "later"})
    assert found.images == {"north": 21} and found.roles == {"north": "known site"} and not found.kept


@pytest.mark.usefixtures("undrawn")
def test_wrong_labels_that_the_model_has_learnt_are_ranked_first(tiny, photograph, tmp_path):
    for name in ("north", "south"):
        photograph(tmp_path / "data" / name, "rgb" * 20)
    planted = {str(path.rename(path.parents[1] / "g" / path.name)) for path in tmp_path.glob("data/*/r/?.png")}
    run = train("probe", tiny, data={"root": tmp_path / "data", "target": []}, out=tmp_path / "run")
    first = evaluate(run).suspects[: len(planted)]
    assert {one.path for one in first} == planted and {one.suggested for one in first} == {"r"}


@pytest.mark.usefixtures("undrawn")
def test_the_page_of_a_certified_run_is_about_its_site_even_without_the_sources(site, write_labels):
    paths = sorted(site.glob("*/*.png"))
    labels = ["r" if number < 15 else path.parent.name for number, path in enumerate(paths)]
    certify("run", labels=write_labels("audit.csv", paths, labels), random=True, must_find="r")
    record = json.loads(Path("run/run.json").read_text())
    record["settings"]["data"]["root"] = "gone"
    Path("run/run.json").write_text(json.dumps(record))

    found = evaluate("run")
    assert found.roles == {"clinic (audit)": "audited"} and found.confusion["clinic (audit)"][2] == [15, 0, 40]
    page = Page(found.report)
    assert {"The classes at clinic", "40 of 55"} <= {*page.texts} and any("12 of its 15" in one for one in page.texts)
    assert any("images of r at clinic are missed" in text or "of r from clinic" in text for text in page.texts)
    assert {one.path for one in found.suspects[:15]} == {str(path.absolute()) for path in paths[:15]}


@pytest.mark.parametrize("count", [3, 31])
def test_the_page_fits_a_phone_and_a_laptop(browser, tiny, make_pictures, tmp_path, count):
    classes = [f"a_rather_long_name_{number}" for number in range(count)]
    root = make_pictures(tmp_path / "data", classes=classes, count=3)
    run = train("probe", tiny, data={"root": root}, out=tmp_path / "run")
    reports = [evaluate(run, out=tmp_path / "plain").report]
    certify(run, labels=root / "sketch", random=True, class_shares={classes[0]: 0.5})
    reports.append(evaluate(run).report)
    too_wide = """[...document.querySelectorAll('body *')].filter((one) =>
        one.getBoundingClientRect().right > innerWidth || (one.matches('.scroll') && one.scrollWidth > one.clientWidth)
    ).map((one) => one.outerHTML.slice(0, 80))"""
    for report in reports:
        for width in (390, 1280):
            page = browser.new_page(viewport={"width": width, "height": 800})
            page.goto(report.as_uri())
            assert page.evaluate(too_wide) == [] and page.locator(".panels table:visible").count() > 0
