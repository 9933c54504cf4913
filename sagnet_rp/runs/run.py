"""A run's folder: its files, its model with the provenance inside, and what may be done to them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any, Self

import torch
from filelock import FileLock, Timeout

from sagnet_rp.errors import UserError, first_few
from sagnet_rp.files.formats import EXPORTED, FORMAT, RECORD, SELECTED, check_format
from sagnet_rp.files.tensors import load_tensors, save_tensors
from sagnet_rp.files.writing import write_json
from sagnet_rp.hardware import pick_precision
from sagnet_rp.loading.preprocessing import Preprocessing
from sagnet_rp.models.backbones import linear_from
from sagnet_rp.models.classifier import Classifier, Unadapted, plain_weights
from sagnet_rp.models.features import FrozenEncoder
from sagnet_rp.models.statistics import ClassStatistics
from sagnet_rp.models.weights import described, model_file
from sagnet_rp.runs import migrate
from sagnet_rp.runs.config import write_config
from sagnet_rp.runs.provenance import Provenance
from sagnet_rp.runs.result import RESULT
from sagnet_rp.settings.data import DataSettings
from sagnet_rp.settings.plugins import NO_SOURCE
from sagnet_rp.settings.train import TrainSettings


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.record = path / RECORD
        self.config = path / "config.yaml"
        self.result = path / RESULT
        self.last = path / "checkpoints" / "last.ckpt"
        self.selected = path / SELECTED
        self.steps = path / "checkpoints" / "steps"

    @classmethod
    def of(cls, run: str | PathLike[str]) -> Self:
        """Return the folder of a model that is named by its run, by its `selected.ckpt`, or by a copy of that."""
        path = Path(run).expanduser()
        if path.is_file() and path.match(SELECTED):
            return cls(path.absolute().parents[1])
        folder = cls(path)
        folder.selected = path if path.is_file() else folder.selected
        return folder

    def settings(self) -> TrainSettings:
        return migrate.record(self.record)[0]

    def inputs(self) -> dict[str, str]:
        return migrate.record(self.record)[1]

    def drop_model(self) -> None:
        self.selected.unlink(missing_ok=True)
        migrate.drop_features(self.path)

    def require_model(self) -> Path:
        return self.selected if self.selected.is_file() else model_file(self.path)

    def model(self, device: torch.device, precision: str | None = None) -> Classifier:
        """Return the model, ready to predict in its run's precision if this device has that, and else in float32."""
        model = load_model(self.require_model()).place(device)
        model.precision = precision or model.precision
        if model.precision != pick_precision("auto", device, scaled=True):
            model.precision = "float32"
        if self.record.is_file():
            settings = self.settings()
            model.has_frozen_norm = settings.model.has_frozen_norm
            if settings.model.is_frozen:
                model.encoder = FrozenEncoder(model, settings.data.cache != "none")
        return model

    def model_to_adapt(self, device: torch.device) -> Classifier:
        """Return the model with the statistics of its sources, wherever its release kept those."""
        model = self.model(device)
        model.statistics = model.statistics or migrate.statistics(self.path, len(model.classes))
        return model

    def provenance(self, data: DataSettings | None = None) -> Provenance:
        return provenance_of(self.require_model(), data)

    def check(self, settings: TrainSettings, inputs: Mapping[str, str], code: Mapping[str, list[Path]]) -> None:
        """Refuse a folder that holds anything but this very run. `code` has the files of the user's classes."""
        if not self.record.exists():
            return self.require_no_run("is no run folder")
        stored, hashes = migrate.record(self.record, code)
        then, now = stored.protocol(), settings.protocol()
        if not stored.sweep.domains:  # naming the domains of its table changes nothing about the run
            now["sweep.domains"] = then["sweep.domains"]
        advice = "Choose another --out"
        if not self.result.exists() and then != now:
            advice += f", or resume it as it began with -c {self.config}"
        refuse_changes(self.path, then, now, self.result.exists(), hashes, inputs, advice)

    def require_no_run(self, reason: str) -> None:
        if taken := [path.name for path in (self.record, self.config, self.result, self.last.parent) if path.exists()]:
            raise UserError(f"{self.path} already has {taken[0]}, and {reason}: choose another --out")

    def write_record(self, settings: TrainSettings, inputs: Mapping[str, str]) -> None:
        for leftover in self.last.parent.glob(".partial-*"):
            leftover.unlink()
        tree = settings.tree()
        del tree["out"]
        if settings.data.root:
            tree["data"]["root"] = str(settings.data.root.absolute())
        write_json(self.record, {"format": FORMAT, "settings": tree, "inputs": dict(inputs)})
        write_config(self.config, tree)


def refuse_changes(
    folder: Path,
    stored: Mapping[str, Any],
    given: Mapping[str, Any],
    finished: bool,
    stored_hashes: Mapping[str, str] | None = None,
    hashes: Mapping[str, str] | None = None,
    advice: str = "Choose another --out",
) -> None:
    """Refuse to go on in a folder with other settings or other inputs than it began with."""
    changes = []
    for name in {**stored, **given}:
        if stored.get(name) != given.get(name):
            changes.append(f"{name} was {stored.get(name)!r} and is {given.get(name)!r}")
    if not changes:
        differing = {name: old for name, old in (stored_hashes or {}).items() if (hashes or {}).get(name) != old}
        changes = [_changed_input(name, digest) for name, digest in differing.items()]
    if changes:
        state = "a finished" if finished else "an unfinished"
        raise UserError(f"{folder} holds {state} run that differs: {first_few(changes, 12)}. {advice}")


def _changed_input(name: str, stored_hash: str) -> str:
    if NO_SOURCE in stored_hash:
        return f"{name} is a class {NO_SOURCE}, and may have changed"
    return f"{name.replace('pictures', 'images')} changed"


@contextmanager
def holding(folder: Path) -> Iterator[None]:
    """Make the folder, and keep other processes out of it."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise UserError(f"{folder} is in use by another training process") from None
    with lock:
        yield


def save_model(model: Classifier, provenance: Provenance, path: Path) -> None:
    content = {
        "format": FORMAT,
        "backbone": model.name,
        "classes": model.classes,
        "preprocessing": asdict(model.preprocessing),
        "precision": model.precision,
        "state_dict": model.weights(),
        "imagenet_head": model.imagenet_head and plain_weights(model.imagenet_head),
        "provenance": provenance.to_json(),
        "statistics": model.statistics and asdict(model.statistics),
        "unadapted": model.unadapted and asdict(model.unadapted),
    }
    save_tensors(content, path)


def load_model(run: str | Path) -> Classifier:
    """Return the model of a finished run folder, or of its `selected.ckpt`, in evaluation mode on the CPU.

    It downloads nothing, and runs no code from the run.
    """
    stored = load_tensors(path := RunFolder.of(run).require_model())
    if not isinstance(stored, dict) or "preprocessing" not in stored:
        raise UserError(f"{path} is not a run's chosen model: give the run folder, or its checkpoints/selected.ckpt")
    check_format(stored.get("format"), path)
    stored = migrate.CHECKPOINT | stored
    head = linear_from(stored["imagenet_head"]) if stored["imagenet_head"] else None
    parts = stored["backbone"], stored["state_dict"], stored["classes"], Preprocessing(**stored["preprocessing"])
    model = Classifier.from_weights(*parts, head, stored["precision"])
    model.statistics = _statistics(stored["statistics"])
    if unadapted := stored["unadapted"]:
        model.unadapted = Unadapted(**unadapted | {"statistics": _statistics(unadapted["statistics"])})
    return model


def _statistics(stored: dict[str, torch.Tensor] | None) -> ClassStatistics | None:
    return ClassStatistics(**stored) if stored else None


def provenance_of(file: Path, data: DataSettings | None = None) -> Provenance:
    """Return the provenance of a file of weights. Weights that are not ours have met none of the user's images.

    `data` may help to recover the record of an old run.
    """
    weights = described(file)
    if not weights.classes:
        return Provenance()
    provenance = migrate.provenance(file, weights.provenance, data)
    if file.absolute().match(f"export/{EXPORTED}"):  # the run around it knows the names that an export leaves out
        run = RunFolder(file.absolute().parents[1])
        if run.selected.is_file():
            provenance |= run.provenance(data)
    return provenance
