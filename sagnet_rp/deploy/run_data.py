"""What the commands on a finished run share: its data and its calibration."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from sagnet_rp.datasets.benchmarks import is_at_hand, open_dataset
from sagnet_rp.datasets.dataset import Dataset, Sample, plain_name
from sagnet_rp.datasets.identity import identify
from sagnet_rp.datasets.splits import Split, choose_domains, members_of
from sagnet_rp.errors import UserError, describe
from sagnet_rp.evaluation.calibration import Calibration, read_calibration
from sagnet_rp.evaluation.predictions import calibrate, predictions_of
from sagnet_rp.files.formats import EXPORTED
from sagnet_rp.files.progress import notice
from sagnet_rp.models.classifier import Classifier
from sagnet_rp.runs import migrate
from sagnet_rp.runs.held_out import ScoredSplit, honest_split
from sagnet_rp.runs.provenance import Provenance, images_of
from sagnet_rp.runs.result import read_result
from sagnet_rp.runs.run import RunFolder
from sagnet_rp.settings.data import DataSettings, EvaluationData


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
    """Return the run's own split. In other data, every domain that it did not learn from is a target.

    Domains that are asked for by name are scored whole.
    """
    stored = folder.settings().data
    inputs = folder.inputs()
    settings = stored.model_copy(update={name: value for name, value in asked if value and name != "target"})
    if stored.classes and not asked.root:
        raise UserError(f"{folder.path} has no data of its own: give --data.root")
    settings = settings.model_copy(update={"classes": []})
    dataset = open_dataset(settings)
    provenance = provenance or folder.provenance(settings)
    same_names = dataset.fingerprint == inputs["data"]
    is_own = same_names and dataset.contents == migrate.contents(folder.path, settings)
    sources = read_result(folder.result).sources if folder.result.exists() else choose_domains(dataset, settings)[0]

    present = [domain for domain in sources if domain in dataset.by_domain]
    if not is_own and provenance.complete:
        present = [domain for domain in present if _was_learnt(dataset.by_domain[domain], provenance, settings)]
    if asked.target or not present:
        dataset.require_domains(asked.target, "data.target")
        targets = {name: dataset.by_domain[name] for name in map(plain_name, asked.target or dataset.domains)}
        split = Split({}, {}, targets, "")
    else:
        domains = {} if same_names and present == sources else {"sources": present, "target": []}
        split = honest_split(dataset, settings.model_copy(update=domains), provenance)

    audit = ScoredSplit.of(split, provenance, images_of(split, settings))
    for name in [name for name, rest in audit.split.target.items() if not rest]:
        audit.split.target[name], audit.roles[name] = split.target[name], "trained on"
        del audit.left_out[name]
    audit.require_images()
    return RunData(dataset, audit, is_own, provenance.complete)


def _was_learnt(samples: list[Sample], provenance: Provenance, settings: DataSettings) -> bool:
    """Whether these are mostly the images that the model learnt from, and not fresh ones under a source's name."""
    contacts = provenance.contacts(identify(samples, settings)).values()
    return 2 * sum(bool(one.copy and one.copy.use in ("train", "val")) for one in contacts) >= len(samples)


def calibration_of(folder: RunFolder, model: Classifier, required: bool = False) -> Calibration | None:
    """Return the run's calibration. A run without one gets it now, if that is `required` or needs no download."""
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
    """Return the run's data and its starting weights, which no output may replace."""
    if not folder.record.exists():
        return []
    settings = folder.settings()
    weights = Path(settings.model.weights).expanduser()
    return [*filter(None, [settings.data.root]), weights, weights / EXPORTED]


@contextmanager
def unless_read_only(run: Path, consequence: str) -> Iterator[None]:
    """Turn a failure to write into a read-only run into a notice, since such a run is still of use."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise
        notice(f"{run} is read-only, so {consequence}.")
