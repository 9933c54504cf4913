import json
import shutil

import pytest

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
    monkeypatch.setattr("sagnet_rp.evaluation.page._svg", lambda figure: "")
