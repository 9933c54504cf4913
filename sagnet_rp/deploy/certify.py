"""What can be promised at one site, from the labels of a random sample of its images."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from torch import Tensor

from sagnet_rp.datasets.copies import copy_sets
from sagnet_rp.datasets.dataset import Sample, plain_name
from sagnet_rp.datasets.identity import identify
from sagnet_rp.datasets.labels import read_labels
from sagnet_rp.deploy.run_data import StrPath, calibration_of
from sagnet_rp.errors import UserError, first_few
from sagnet_rp.evaluation.bounds import Interval, exact_interval, paired_interval
from sagnet_rp.evaluation.calibration import sureness
from sagnet_rp.evaluation.predictions import predictions_of
from sagnet_rp.files.cache import content_hashes
from sagnet_rp.files.writing import write_json
from sagnet_rp.hardware import pick_device
from sagnet_rp.runs.certificate import CERTIFICATE, Appearance, Certificate, Share
from sagnet_rp.runs.run import RunFolder

RATES = (0.01, 0.02, 0.05, 0.1, 0.2)


@dataclass(frozen=True)
class Lead:
    """A run's accuracy minus the first run's, on the same images."""

    run: str
    difference: float
    interval: Interval


@dataclass(frozen=True)
class Certified:
    certificates: dict[str, Certificate]
    """By run."""
    comparisons: list[Lead]


def certify(
    *runs: StrPath, labels: StrPath, site: str | None = None, confidence: float = 0.9, device: str = "auto"
) -> Certified:
    """Measure each run on `labels`, a CSV of path and label or a folder of classes, and keep its certificate in it.

    The images must be a random sample of the site's, as `label` draws. `site` is by default their folder's name.
    """
    if not runs or not 0.5 <= confidence < 1:
        raise UserError(f"certify takes a run, and a --confidence from 0.5 to below 1, such as 0.9; not {confidence}")
    folders, certificates, rights = {os.fspath(run): RunFolder.of(run) for run in runs}, {}, {}
    for name, folder in folders.items():
        if not folder.record.is_file():
            raise UserError(f"{name} is no run folder, and a certificate is kept in one")
        certificates[name], rights[name] = _audit(folder, Path(labels).expanduser(), site, confidence, device)
    for name, folder in folders.items():
        write_json(folder.path / CERTIFICATE, certificates[name].model_dump())
    first, *others = rights.items()
    return Certified(certificates, [_lead(name, right, first[1], confidence) for name, right in others])


def _audit(
    folder: RunFolder, labels: Path, site: str | None, confidence: float, device: str
) -> tuple[Certificate, dict[str, bool]]:
    model = folder.model(pick_device(device))
    given = read_labels(labels, model.classes)
    images, provenance = identify(given, folder.settings().data), folder.provenance()
    if met := [one.path for one, contact in provenance.contacts(images).items() if contact.use != "unlabelled"]:
        raise UserError(
            f"{folder.path} has met the labels of {len(met)} of these images, or their copies or groups, so they can "
            f"certify nothing: {first_few(met, 3)}. Draw fresh ones with `sagnet-rp label`"
        )
    if not provenance.complete:
        raise UserError(f"{folder.path} did not record which images it learnt from. Put its data back where it was")
    # One image stands for each group, and is chosen by its hash. So those that count are independent.
    ordered = sorted(given, key=lambda sample: images[sample].content)
    numbers = copy_sets([images[sample] for sample in ordered], [sample.group for sample in ordered])
    table = predictions_of(model, [*dict(zip(numbers, ordered, strict=True)).values()], "Scoring", features=True)
    calibration = calibration_of(folder, model)
    temperature = calibration.temperature if calibration else 1.0
    present = {name: table.right[table.labels == number] for number, name in enumerate(model.classes)}
    certificate = Certificate(
        site=site or _site_of(given, model.classes),
        model=content_hashes([folder.selected])[0],
        precision=model.precision,
        confidence=confidence,
        overall=_share(table.right, confidence),
        by_class={name: _share(right, confidence) for name, right in present.items() if len(right)},
        cannot_tell=int((table.labels < 0).sum()),
        dependent=len(given) - len(table.samples),
        temperature=temperature,
        sureness=sureness(table.logits, temperature).tolist(),
        wrong=(~table.right).tolist(),
        appearance=Appearance.of(table.features),
        finished=datetime.now(UTC).isoformat(timespec="seconds"),
    )
    certificate.promises = [certificate.promise(rate) for rate in RATES]
    return certificate, {one.path: right for one, right in zip(table.samples, table.right.tolist(), strict=True)}


def _share(right: Tensor, confidence: float) -> Share:
    count, images = int(right.sum()), len(right)
    return Share(
        right=count, images=images, accuracy=count / images, interval=exact_interval(count, images, confidence)
    )


def _site_of(samples: Sequence[Sample], classes: Sequence[str]) -> str:
    shared = Path(os.path.commonpath([Path(sample.path).absolute().parent for sample in samples]))
    return plain_name((shared.parent if shared.name in classes else shared).name) or "the audited site"


def _lead(name: str, own: dict[str, bool], first: dict[str, bool], confidence: float) -> Lead:
    steps = [own[path] - first[path] for path in own.keys() & first.keys()]
    return Lead(name, sum(steps) / len(steps), paired_interval(steps.count(1), steps.count(-1), len(steps), confidence))
