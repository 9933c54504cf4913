"""Unlabelled pictures: finding them, and one pass of a model over them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from os import PathLike
from pathlib import Path

import torch
from torch import Tensor

from sagnet_rp.data.images import find_images
from sagnet_rp.data.threads import attempt_each
from sagnet_rp.deploy.outputs import outputs_of
from sagnet_rp.errors import UserError
from sagnet_rp.files.progress import track
from sagnet_rp.models.classifier import Classifier
from sagnet_rp.training.scoring import BATCH
from sagnet_rp.training.structure import structure

StrPath = str | PathLike[str]
Paths = StrPath | Iterable[StrPath]


def each_path(paths: Iterable[Paths]) -> list[Path]:
    lists = ([given] if isinstance(given, str | PathLike) else given for given in paths)
    return [Path(path).expanduser() for given in lists for path in given]


def find_pictures(paths: Sequence[Path]) -> list[Path]:
    if not paths:
        raise UserError("no pictures: give files, or folders of them")
    return [file for path in paths for file in _pictures(path)]


def _pictures(path: Path) -> list[Path]:
    if not path.exists():
        raise UserError(f"{path}: no such file or folder")
    if pictures := find_images(path) if path.is_dir() else [path]:
        return pictures
    raise UserError(f"{path} holds no pictures")


@dataclass(frozen=True)
class Seen:
    """The readable files, with a row for each."""

    files: list[Path]
    logits: Tensor
    features: Tensor
    structures: Tensor
    errors: list[str]
    """One for each file that could not be read."""


def look_at(model: Classifier, files: Sequence[Path], description: str, features: bool = False) -> Seen:
    good: list[Path] = []
    errors: list[str] = []
    structures = [torch.empty(0, 2)]

    def readable() -> Iterator[Tensor]:
        views = track(attempt_each(model.preprocessing.view, files), description, len(files))
        for file, view in zip(files, views, strict=True):
            if isinstance(view, UserError):
                errors.append(str(view))
            else:
                good.append(file)
                yield view

    def batches(views: Iterator[Tensor]) -> Iterator[Tensor]:
        while batch := list(islice(views, BATCH)):
            stacked = torch.stack(batch)
            structures.append(structure(stacked))
            yield stacked

    outputs = outputs_of(model, batches(readable()), features)
    return Seen(good, outputs.logits, outputs.features, torch.cat(structures), errors)
