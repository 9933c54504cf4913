"""The files of a run, and what may be done to them. Imports no torch."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import AfterValidator, BaseModel, ValidationError

from sagnet_rp.errors import UserError
from sagnet_rp.files.atomic import write_text
from sagnet_rp.files.tables import write_json
from sagnet_rp.formats import FORMAT, read_json
from sagnet_rp.models.locations import RECORD, SELECTED, model_file
from sagnet_rp.settings.loading import Tree, validate
from sagnet_rp.settings.train import TrainSettings
from sagnet_rp.training.guard import differences, holding, refuse_changes

FORMAT_1_LAYERS = "7533d07225b2e73244a9b8b4d66afb27ac795cf20b7beea8b18d4429bee62026"


def _with_versions(inputs: dict[str, str]) -> dict[str, str]:
    """The first release knew its shipped layers by the hash of their file."""
    return {name: "version 1" if value == FORMAT_1_LAYERS else value for name, value in inputs.items()}


class RunResult(BaseModel):
    """`result.json`. Accuracies are fractions."""

    format: int = FORMAT
    method: str
    sources: list[str]
    targets: list[str]
    seed: int
    classes: list[str]
    selection: str
    selection_metric: str
    selected_step: int
    val_accuracy: float
    """The mean over the sources."""
    val_scores: dict[str, float]
    source_accuracy: dict[str, float]
    target_accuracy: dict[str, float]
    target_images: dict[str, int]
    target_scores: dict[str, dict[str, float]]
    clipped_share: float | None
    """The share of steps on which the adversarial gradient was clipped."""
    weights: str
    split: str
    inputs: Annotated[dict[str, str], AfterValidator(_with_versions)]
    """Hashes of the data, of a local weights file and of each user's class; a shipped class's version."""
    settings: dict[str, Any]
    """Those that decide the result, under dotted names."""
    versions: dict[str, str]
    hardware: str
    precision: str
    seconds: float
    finished: str
    adaptation: dict[str, Any] | None = None
    """How the run saw pictures of its target, if it did. Such a run is no held-out result."""
    probe: dict[str, Any] | None = None
    """A probe's chosen penalty, and each candidate's score on the sources that were left out."""
    broken_files: list[str] = []
    """Those that `data.broken` skipped or tolerated."""
    warnings: list[str] = []
    """Reasons to doubt the run, such as a score near chance."""


def read_result(path: Path) -> RunResult:
    try:
        return RunResult.model_validate(read_json(path))
    except ValidationError as error:
        problem = error.errors()[0]
        raise UserError(f"{path} is not a run's result: {problem['loc'][0]}: {problem['msg']}") from None


def write_config(path: Path, tree: Tree) -> None:
    write_text(path, yaml.safe_dump({"format": FORMAT} | tree, sort_keys=False, allow_unicode=True))


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.record = path / RECORD
        self.config = path / "config.yaml"
        self.result = path / "result.json"
        self.last = path / "checkpoints" / "last.ckpt"
        self.selected = path / SELECTED

    def settings(self) -> TrainSettings:
        return validate(TrainSettings, read_json(self.record)["settings"], self.record)

    def inputs(self) -> dict[str, str]:
        return _with_versions(read_json(self.record)["inputs"])

    def require_model(self) -> Path:
        return model_file(self.path)

    def check(self, settings: TrainSettings, inputs: Mapping[str, str]) -> None:
        """Refuse a folder that holds anything but this very run."""
        if not self.record.exists():
            if taken := [path.name for path in (self.config, self.result, self.last.parent) if path.exists()]:
                raise UserError(f"{self.path} already has {taken[0]}, and is no run folder: choose another --out")
            return
        changes = differences(self.settings().protocol(), settings.protocol())
        changes = changes or [f"{name} changed" for name, value in self.inputs().items() if inputs.get(name) != value]
        refuse_changes(self.path, changes, self.result.exists())

    @contextmanager
    def writing(self, settings: TrainSettings, inputs: Mapping[str, str]) -> Iterator[None]:
        """Hold the folder against other processes, and record the run."""
        with holding(self.path):
            self.check(settings, inputs)
            for leftover in self.last.parent.glob(".partial-*"):
                leftover.unlink()
            tree = settings.tree()
            del tree["out"]
            if settings.data.root:
                tree["data"]["root"] = str(settings.data.root.absolute())
            write_json(self.record, {"format": FORMAT, "settings": tree, "inputs": dict(inputs)})
            write_config(self.config, tree)
            yield
