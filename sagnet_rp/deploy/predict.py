"""Labels and probabilities for files and folders."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import torch

from sagnet_rp.data.images import find_images
from sagnet_rp.data.threads import attempt_each
from sagnet_rp.errors import UserError
from sagnet_rp.files.progress import track
from sagnet_rp.hardware import pick_device
from sagnet_rp.models.classifier import load_model
from sagnet_rp.training.scoring import BATCH


@dataclass(frozen=True)
class Prediction:
    path: str
    label: str
    probability: float
    probabilities: dict[str, float]


@dataclass
class Predictions:
    classes: list[str]
    predictions: list[Prediction] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    """One for each file that could not be read."""


def predict(run: Path, paths: Sequence[Path], device: str = "auto") -> Predictions:
    files = [file for path in paths for file in _pictures(path)]
    model = load_model(run).to(pick_device(device))
    found = Predictions(model.classes)
    read = zip(files, track(attempt_each(model.preprocessing.view, files), "Predicting", len(files)), strict=True)
    while batch := list(islice(read, BATCH)):
        found.errors += [str(view) for _, view in batch if isinstance(view, UserError)]
        if good := [(file, view) for file, view in batch if not isinstance(view, UserError)]:
            shares = model.logits_of([torch.stack([view for _, view in good])]).softmax(1).tolist()
            for (file, _), row in zip(good, shares, strict=True):
                by_class = dict(zip(model.classes, row, strict=True))
                found.predictions.append(
                    Prediction(str(file), max(by_class, key=by_class.__getitem__), max(row), by_class)
                )
    return found


def _pictures(path: Path) -> list[Path]:
    if not path.exists():
        raise UserError(f"{path}: no such file or folder")
    if pictures := find_images(path) if path.is_dir() else [path]:
        return pictures
    raise UserError(f"{path} holds no pictures")
