import io
import json
from contextlib import redirect_stdout
from itertools import count

import pytest

from sagnet_rp.cli.main import main
from sagnet_rp.experiments import launchers

DOMAINS = ["art_painting", "cartoon", "photo", "sketch"]


@pytest.fixture
def write(tiny_run, tmp_path):
    """Writes a real run's result with other figures and settings."""
    numbers = count()

    def result(method, target, seed, accuracy, val=0.9, sources=None, settings=None, **fields):
        stored = json.loads((tiny_run / "result.json").read_text())
        stored["settings"] |= {"method": method} | (settings or {})
        stored["val_scores"]["accuracy"] = val
        stored |= {"method": method, "seed": seed, "targets": [target], "target_accuracy": {target: accuracy}}
        stored |= {"sources": sources or [name for name in DOMAINS if name != target]}
        stored |= {"target_scores": {target: {"accuracy": accuracy}}} | fields
        (folder := tmp_path / "runs" / str(next(numbers))).mkdir(parents=True)
        (folder / "result.json").write_text(json.dumps(stored))
        return folder

    return result


@pytest.fixture
def report(cli, tmp_path):
    return lambda *flags: cli("report", tmp_path / "runs", *flags)


@pytest.fixture
def sweep(cli, tiny, tmp_path):
    return lambda *flags, configs=("pacs/erm",): cli("sweep", "-c", *configs, tiny, "--out", tmp_path / "s", *flags)


class Ended:
    def __init__(self, status):
        self.returncode, self.stdin = status, io.BytesIO()

    def poll(self):
        return self.returncode

    wait = poll


@pytest.fixture
def in_process(monkeypatch):
    """Jobs skip the start of an interpreter. Gives their folders' names, in order."""
    started = []

    def start(folder, *options):
        started.append("/".join(folder.parts[folder.parts.index("s") + 1 :]))
        (folder / launchers.LOG).touch()
        with redirect_stdout(io.StringIO()):
            return Ended(main(["train", f"--config={folder / launchers.CONFIG}"]))

    monkeypatch.setattr(launchers, "start", start)
    monkeypatch.setattr(launchers, "needs_own_process", lambda settings: True)
    return started
