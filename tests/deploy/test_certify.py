"""From labels of a site to a promise, and to the export."""

import csv
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from sagnet_rp import adapt, certify, export, label, load_model, predict, train
from sagnet_rp.datasets.labels import read_labels
from sagnet_rp.errors import UserError


def photograph(folder, labels, tint=0, seed=0):
    """Smooth images that are brighter in the channel of their class, from a camera that adds `tint` to red."""
    rng = np.random.default_rng([seed, *str(folder.name).encode()])
    for number, name in enumerate(labels):
        pixels = rng.integers(0, 70, (4, 4, 3)) + 70 * np.eye(3, dtype=int)["rgb".index(name)] + [tint, 0, 0]
        (folder / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.astype(np.uint8)).resize((32, 32)).save(folder / name / f"{number}.png")
    return folder


@pytest.fixture(scope="module")
def trained(tiny, tmp_path_factory):
    home = tmp_path_factory.mktemp("sites")
    for name, tint in {"north": 0, "south": 15}.items():
        photograph(home / "data" / name, "rgb" * 15, tint)
    return train("probe", tiny, data={"root": home / "data", "target": []}, out=home / "run").folder


@pytest.fixture
def site(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(trained, "run")
    return photograph(Path("clinic"), "rgb" * 40, 8)


def write_labels(name, rows):
    Path(name).write_text("\n".join(["path,label,group", *(",".join(map(str, row)) for row in rows)]))
    return name


def accuracy(run, folder):
    return np.mean([Path(one.path).parent.name == one.label for one in predict(run, folder).predictions])


def test_a_promise_needs_a_certificate_that_covers_the_weights_and_the_images(cli, site):
    refusal = cli("predict", "run", site, "--max-error=0.05").err
    assert "sagnet-rp label run" in refusal and "sagnet-rp certify run" in refusal
    assert "not known" in predict("run", site).outlook and predict("run", site).estimated_accuracy is None
    assert "At clinic the accuracy is" in cli("certify", "run", "--labels", site).out
    found = predict("run", photograph(Path("later"), "rgb" * 20, 8), max_error=0.05)
    assert (found.site, found.estimated_accuracy) == ("clinic", accuracy("run", site)) and found.coverage > 0.8
    assert re.search(r"About \d+ more labels", cli("predict", "run", site, "--max-error=0.01").err)
    assert "differ clearly" in cli("predict", "run", photograph(Path("red"), "rgb" * 20, 100), "--max-error=0.05").err
    assert predict("run", "red").site is None

    shutil.copy(adapt("run", site, out="adapted").out / "checkpoints/selected.ckpt", "run/checkpoints")
    assert "void" in cli("predict", "run", site, "--max-error=0.05").err


def test_groups_count_once_and_cannot_tell_counts_as_wrong(site):
    files = sorted(site.glob("r/*.png"))
    rows = [(path, "?" if n < 3 else "r", f"P{n}" if n < 30 else "p29") for n, path in enumerate(files)]
    (certificate,) = certify("run", labels=write_labels("audit.csv", rows)).certificates.values()
    assert (certificate.overall.images, certificate.dependent, certificate.cannot_tell) == (30, 10, 3)
    assert certificate.overall.right <= 27 and certificate.by_class["r"].images == 27


def test_labels_that_the_weights_have_met_certify_nothing_and_are_not_drawn(site, trained):
    taught = write_labels("taught.csv", [(path, path.parent.name, "") for path in site.glob("*/?.png")])
    adapt("run", site, labels=taught, out="adapted")
    for run, labels in (("adapted", site), ("run", trained.parent / "data/north")):
        with pytest.raises(UserError, match="has met the labels"):
            certify(run, labels=labels)
    drawn = label("adapted", site, count=500, out="audit").images
    assert len(drawn) == 110 and all(len(Path(path).stem) > 1 for path in drawn)
    found = certify("run", "adapted", labels=write_labels("audit.csv", [(p, Path(p).parent.name, "") for p in drawn]))
    first, second = (one.overall.accuracy for one in found.certificates.values())
    (lead,) = found.comparisons
    assert lead.difference == pytest.approx(second - first) and lead.interval[0] < lead.difference < lead.interval[1]


def test_bad_labels_are_named(cli, site):
    predict("run", site, csv="guesses.csv")
    assert "predictions" in cli("certify", "run", "--labels=guesses.csv").err
    assert (
        "bad.csv: line 2: the model has no class 'x'"
        in cli("certify", "run", "--labels", write_labels("bad.csv", [(site / "r/0.png", "x", "")])).err
    )


def test_the_sites_mean_is_removed_only_from_a_mix_of_classes(site):
    photograph(Path("tinted"), "rgb" * 30, 35)
    assert "mean was removed" in adapt("run", "tinted", out="mixed").steps[0]
    before, after = (predict(run, "tinted").to_dataframe()[["p(r)", "p(g)", "p(b)"]] for run in ("run", "mixed"))
    assert abs(after.mean() - 1 / 3).max() < abs(before.mean() - 1 / 3).max() / 2 and accuracy("mixed", "tinted") == 1
    assert "unchanged" in adapt("run", site / "g", out="single").steps[0]
    torch.testing.assert_close(load_model("single").state_dict(), load_model("run").state_dict())


@pytest.mark.parametrize("kind", ["probe", "fine-tuned"])
def test_labels_teach_what_no_mean_shows(site, kind):
    """This site calls green what the sources call blue."""
    if kind == "fine-tuned":
        Path("run/checkpoints/features.ckpt").unlink()
    photograph(Path("odd"), "rg" * 40, 90)
    Path("odd/g").rename("odd/b")
    labels = write_labels("few.csv", [(path, path.parent.name, "") for path in Path("odd").glob("*/[12]?.png")])
    assert "The 20 labels chose" in " ".join(adapt("run", "odd", labels=labels, out="taught").steps)
    assert accuracy("run", "odd") <= 0.5 and accuracy("taught", "odd") > 0.9


def test_the_export_has_a_card_thresholds_and_a_checked_int8_model(site):
    pytest.importorskip("onnxscript")
    (certificate,) = certify("run", labels=site, site="a|b").certificates.values()
    done = export("run", int8=True)
    card = (done.folder / "README.md").read_text()
    assert all(
        text in card for text in (r"At a\|b the accuracy", "north, south", "`model.int8.onnx`", "No certificate covers")
    )
    assert done.int8.images == 90 and done.int8.changed <= 3
    assert b"min_confidence" not in (done.folder / "model.int8.onnx").read_bytes()
    page = (Path(__file__).parents[2] / "docs/new-site.md").read_text()
    exec(re.findall("```python\n(.*?)```", page, re.DOTALL)[-1].replace("runs/adapted", "run"), names := {})
    model, found = load_model("run"), predict("run", site, max_error=0.05).predictions
    accepted = [names["accepts"](model(model.preprocessing(one.path)[None])[0].tolist(), 0.05) for one in found]
    assert sum(accepted[n] == one.abstained for n, one in enumerate(found)) <= 1  # the image at the threshold
    assert json.loads((done.folder / "config.json").read_text())["certificate"]["site"] == certificate.site


def test_the_page_in_a_browser(tiny, make_pictures, tmp_path):
    """500 images, 65 classes, and names that try to be markup, a formula or a missing value."""
    browser = pytest.importorskip("playwright.sync_api")
    if not shutil.which("chromium"):
        pytest.skip("needs chromium")
    odd = ["<img src=x onerror=alert(1)>", "=1+1", 'say "a, b"', "NA", "<!--<script>"]
    classes = [*odd, *(f"part {n}" for n in range(60))]
    run = train(
        "probe",
        tiny,
        data={"root": make_pictures(tmp_path / "data", ["art", "sketch"], classes, 4)},
        out=tmp_path / "run",
    )
    drawn = label(run, make_pictures(tmp_path / "site", ["<b>"], classes, 8, 33), count=500, out=tmp_path / "audit")
    truth = [Path(path).parent.name for path in drawn.images]
    with browser.sync_playwright() as driver:
        page, faults = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page(), []
        for event in ("pageerror", "dialog"):
            page.on(event, lambda fault: faults.append(fault))
        page.goto(drawn.page.as_uri())
        assert page.locator("#classes button").count() == 65 and page.locator("#classes img").count() == 195
        for key in ("?", "?", "Backspace"):
            page.keyboard.press(key)
        for name in [*odd, *truth[6:20]]:
            page.keyboard.insert_text(name)
            page.keyboard.press("Enter")
        page.reload()
        assert page.inner_text("#count") == "20 of 500 labelled" and not faults
        with page.expect_download() as download:
            page.keyboard.press("Control+s")
        download.value.save_as(file := tmp_path / drawn.csv_name)
    assert [(one.path, one.label) for one in read_labels(file, classes)] == [
        *zip(drawn.images, ["", *odd, *truth[6:20]], strict=False)
    ]
    assert "'=1+1" in [row["label"] for row in csv.DictReader(file.read_text().splitlines())]
