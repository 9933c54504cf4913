"""What the commands on a finished run share: the images that they are given, the run's data, and its calibration."""

import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from sagnet_rp.datasets.benchmarks import is_at_hand, open_dataset
from sagnet_rp.datasets.dataset import Dataset, plain_name
from sagnet_rp.datasets.splits import Split, choose_domains, members_of
from sagnet_rp.errors import UserError, describe
from sagnet_rp.evaluation.calibration import Calibration, calibrate, read_calibration
from sagnet_rp.evaluation.predictions import predictions_of
from sagnet_rp.files.formats import EXPORTED
from sagnet_rp.files.progress import notice
from sagnet_rp.files.walk import find_images
from sagnet_rp.models.classifier import Classifier
from sagnet_rp.runs import migrate
from sagnet_rp.runs.held_out import ScoredSplit, honest_split
from sagnet_rp.runs.provenance import Provenance, images_of
from sagnet_rp.runs.result import read_result
from sagnet_rp.runs.run import RunFolder
from sagnet_rp.settings.data import EvaluationData

StrPath = str | PathLike[str]
Paths = StrPath | Iterable[StrPath]


def images_in(given: Iterable[Paths]) -> list[Path]:
    files = []
    for paths in given:
        for path in (Path(one).expanduser() for one in ([paths] if isinstance(paths, str | PathLike) else paths)):
            if not path.exists():
                raise UserError(f"{path}: no such file or folder")
            if not (found := find_images(path) if path.is_dir() else [path]):
                raise UserError(f"{path} holds no images")
            files += found
    if not files:
        raise UserError("no images: give files, or folders of them")
    return files


@dataclass(frozen=True)
class RunData:
    dataset: Dataset
    scored: ScoredSplit
    """A target of nothing but images that the model has met stays whole, as "trained on"."""
    is_own: bool
    """Whether these are the run's very images."""
    is_verified: bool
    """Whether the run knows which images it trained on."""


def open_run_data(folder: RunFolder, asked: EvaluationData, provenance: Provenance | None = None) -> RunData:
    """The run's own split; in other data, every domain but its sources is a target; or all of the asked domains."""
    stored, inputs = folder.settings().data, folder.inputs()
    settings = stored.model_copy(update={name: value for name, value in asked if value and name != "target"})
    if stored.classes and not asked.root:
        raise UserError(f"{folder.path} has no data of its own: give --data.root")
    settings = settings.model_copy(update={"classes": []})
    dataset, provenance = open_dataset(settings), provenance or folder.provenance(settings)
    same_names = dataset.fingerprint == inputs["data"]
    is_own = same_names and dataset.contents == migrate.contents(folder.path, settings)
    sources = read_result(folder.result).sources if folder.result.exists() else choose_domains(dataset, settings)[0]

    present = [domain for domain in sources if domain in dataset.by_domain]
    if asked.target or not present:
        dataset.require_domains(asked.target, "data.target")
        split = Split(
            {}, {}, {name: dataset.by_domain[name] for name in map(plain_name, asked.target or dataset.domains)}, ""
        )
    else:
        domains = {} if same_names else {"sources": present, "target": []}
        split = honest_split(dataset, settings.model_copy(update=domains), provenance)
    audit = ScoredSplit.of(split, provenance, images_of(split, settings))
    for name in [name for name, rest in audit.split.target.items() if not rest]:
        audit.split.target[name], audit.roles[name] = split.target[name], "trained on"
        del audit.left_out[name]
    audit.require_images()
    return RunData(dataset, audit, is_own, provenance.complete)


def calibration_of(folder: RunFolder, model: Classifier, required: bool = False) -> Calibration | None:
    """The stored one. A run without gets one now: if it is `required`, or takes one pass and no download."""
    if stored := read_calibration(folder.path):
        return stored
    if not required and folder.record.is_file() and folder.settings().data.classes:
        return None  # it has never had images
    try:
        if not folder.record.is_file():
            raise UserError("it names no data")
        if not required and not is_at_hand(folder.settings().data):
            raise UserError("its data may need a download")
        if not required and not os.access(folder.path, os.W_OK):
            raise UserError("it is read-only")
        return _fit(folder, model)
    except (UserError, OSError) as error:
        text = (
            f"{folder.path} is not calibrated, and {'cannot be' if required else 'stays so'}: {describe(error)}.\n"
            "`sagnet-rp evaluate RUN --data.root DIR` calibrates a run from the data that it trained on"
        )
        if required:
            raise UserError(text) from None
        notice(f"{text}.")
        return None


def _fit(folder: RunFolder, model: Classifier) -> Calibration:
    data = open_run_data(folder, EvaluationData())
    if not data.is_own:
        raise UserError(f"{data.dataset.root} has other images than the run had")
    notice(f"Calibrating {folder.path} on its validation images.")
    return keep_calibration(
        folder, calibrate(model, predictions_of(model, members_of(data.scored.split.val), "Scoring"))
    )


def keep_calibration(folder: RunFolder, calibration: Calibration) -> Calibration:
    with unless_read_only(folder.path, "its calibration is not kept"):
        calibration.save(folder.path)
    return calibration


def files_read_by(folder: RunFolder) -> list[Path]:
    """The run's data and its starting weights, which no output may replace."""
    if not folder.record.exists():
        return []
    settings = folder.settings()
    weights = Path(settings.model.weights).expanduser()
    return [*filter(None, [settings.data.root]), weights, weights / EXPORTED]


@contextmanager
def unless_read_only(run: Path, consequence: str) -> Iterator[None]:
    """A run on a read-only share is still of use: what cannot be stored in it costs a notice."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise
        notice(f"{run} is read-only, so {consequence}.")
