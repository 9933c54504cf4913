import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from sagnet_rp import train
from sagnet_rp.files.writing import write_text


@pytest.fixture
def run(tiny_run, tmp_path):
    """A copy of the finished run that a test may write into."""
    stale = shutil.ignore_patterns("last.ckpt", "scores", "evaluations", "report.html", "predictions.csv", "*.png")
    return shutil.copytree(tiny_run, tmp_path / "run", ignore=stale)


@pytest.fixture
def old_run(run, pictures, tmp_path):
    """That run as the first release stored it, on a copy of its data in `tmp_path/data`."""
    for name in ("calibration.json", "split.json"):
        (run / name).unlink(missing_ok=True)
    record = json.loads((run / "run.json").read_text())
    record["inputs"].pop("pictures", None)
    record["settings"]["data"]["root"] = str(shutil.copytree(pictures, tmp_path / "data"))
    (run / "run.json").write_text(json.dumps(record))
    return run


@pytest.fixture
def contents():
    return lambda folder: {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def undrawn(monkeypatch):
    """For tests of `evaluate` that look at no figure, as drawing takes most of its time."""
    monkeypatch.setattr("sagnet_rp.deploy.evaluate.confusion_figure", lambda panels, classes: None)
    monkeypatch.setattr("sagnet_rp.deploy.evaluate.save_figure", lambda figure, path: write_text(path, ""))
    monkeypatch.setattr("sagnet_rp.deploy.report_page._svg", lambda figure: "")


def _photograph(folder, labels, tint=0):
    """Write smooth images that are brighter in the channel of their class, from a camera that adds `tint` to red."""
    folder = Path(folder)
    rng = np.random.default_rng([*folder.name.encode(), tint])
    for number, name in enumerate(labels):
        pixels = rng.integers(0, 70, (4, 4, 3)) + 70 * np.eye(3, dtype=int)["rgb".index(name)] + [tint, 0, 0]
        (folder / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.astype(np.uint8)).resize((32, 32)).save(folder / name / f"{number}.png")
    return folder


@pytest.fixture(scope="session")
def photograph():
    return _photograph


@pytest.fixture(scope="session")
def trained(tiny, tmp_path_factory):
    """A probe that tells r, g and b apart, with its two sources in `data` beside it."""
    home = tmp_path_factory.mktemp("sites")
    for name, tint in {"north": 0, "south": 15}.items():
        _photograph(home / "data" / name, "rgb" * 15, tint)
    return train("probe", tiny, data={"root": home / "data", "target": []}, out=home / "run").folder


@pytest.fixture
def site(trained, tmp_path, monkeypatch):
    """The folder `clinic` of 120 images, in a current folder that has the probe as `run`."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(trained, "run")
    return _photograph("clinic", "rgb" * 40, 8)


@pytest.fixture(scope="session")
def write_labels():
    """Writes a CSV of these images, whose label is by default their folder's name."""

    def write(name, paths, labels=None, groups=None):
        paths = [Path(path) for path in paths]
        columns = paths, labels or [path.parent.name for path in paths], groups or [""] * len(paths)
        with Path(name).open("w", newline="") as file:
            csv.writer(file).writerows([("path", "label", "group"), *zip(*columns, strict=True)])
        return name

    return write
