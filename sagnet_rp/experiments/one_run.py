"""One run, from Python."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import Field

from sagnet_rp.analysis.shape_bias import watchers
from sagnet_rp.errors import UserError
from sagnet_rp.files.progress import notice
from sagnet_rp.runs.config import run_settings, write_config
from sagnet_rp.runs.result import RunResult, read_result
from sagnet_rp.settings.loading import Config
from sagnet_rp.settings.train import TrainSettings
from sagnet_rp.training.pipeline import run_plan
from sagnet_rp.training.plan import RunPlan


class Run(RunResult):
    """A finished run: the keys of its `result.json`, and its folder. It can stand wherever the folder's path can."""

    folder: Path = Field(exclude=True)

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr_args__(self) -> Any:
        shown = (
            "method",
            "seed",
            "val_accuracy",
            "target_accuracy",
            "folder",
            *(["warnings"] if self.warnings else []),
        )
        return [(name, getattr(self, name)) for name in shown]


def train(*configs: Config, **settings: Any) -> Run:
    """Train one model, resume it, or give its stored result, as `sagnet-rp train` does.

    `configs` are shipped names, YAML files or dicts, as `-c` takes them. `settings` come last, as nested
    dicts or under dotted names. `algorithm`, and a layer's `class`, may be a class itself:

        train("pacs/erm", "cpu", data={"root": "pacs", "target": "sketch"}, algorithm=MyLoss, out="runs/mine")
    """
    run = train_from_python(run_settings(configs, settings))
    for warning in run.warnings:
        notice(f"warning: {warning}.")
    return run


def run_training(settings: TrainSettings) -> Run:
    """Train in this process. With several devices, Lightning starts the program again, and those copies exit."""
    plan = RunPlan.make(settings)
    return Run(**dict(run_plan(plan, watchers)), folder=plan.folder.path)


def train_from_python(settings: TrainSettings) -> Run:
    """Train a run. With several devices it runs as a command, so that Lightning does not restart the user's script."""
    if settings.processes == 1:
        return run_training(settings)
    if settings.trainer.nodes > 1:
        raise UserError("trainer.nodes: start `sagnet-rp train` on each machine, with torchrun or srun")
    if settings.needs_this_process():
        raise UserError("trainer.devices: other processes need your class in a file; give it as file.py:Class")
    plan = RunPlan.make(settings)
    plan.check()
    with TemporaryDirectory() as folder:
        write_config(config := Path(folder, "run.yaml"), settings.tree())
        command = [sys.executable, "-m", "sagnet_rp", "train", "--config", str(config)]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            try:
                status = process.wait()
            finally:
                process.terminate()
    if status:
        raise UserError(f"training {plan.folder.path} stopped with status {status}; the cause is on standard error")
    return Run(**dict(read_result(plan.folder.result)), folder=plan.folder.path)
