"""Labels and probabilities for files and folders, and how far to trust each."""

import os
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

from sagnet_rp.deploy.run_data import Paths, StrPath, calibration_of, files_read_by, images_in
from sagnet_rp.errors import UserError
from sagnet_rp.evaluation.calibration import Inspection, Oddity, sureness
from sagnet_rp.files.writing import check_outputs, write_csv
from sagnet_rp.hardware import pick_device
from sagnet_rp.runs.certificate import Certificate, outlook, read_certificate
from sagnet_rp.runs.run import RunFolder

if TYPE_CHECKING:
    import pandas


@dataclass
class Prediction:
    path: str
    label: str
    probability: float
    """The network's own, as `probabilities` are."""
    probabilities: dict[str, float]
    confidence: float | None = None
    """The calibrated probability of `label`; None for a model without a calibration."""
    unfamiliar: Oddity | None = None
    """Why the image is unlike those of training: it is blank, or it is noise."""
    abstained: bool = False
    """At the error rate that was asked for, `label` should not be acted on."""


@dataclass
class Labelling:
    classes: list[str]
    predictions: list[Prediction] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    """One for each file that could not be read."""
    estimated_accuracy: float | None = None
    """The certificate's, if one covers these images."""
    max_error: float | None = None
    coverage: float | None = None
    """The share of images on which the model did not abstain, if it was given a threshold."""
    site: str | None = None
    """That of the certificate."""
    outlook: str = ""
    """What is known of the accuracy on these images, in a sentence."""

    def table(self, trust: bool = True) -> tuple[list[str], list[list[object]]]:
        """A header, and a row for each image. `trust` adds confidence, unfamiliar and abstained."""
        added = ["confidence", "unfamiliar", "abstained"] if trust else []
        header = ["path", "label", "probability", *(f"p({name})" for name in self.classes), *added]
        return header, [
            [one.path, one.label, one.probability, *one.probabilities.values(), *(getattr(one, key) for key in added)]
            for one in self.predictions
        ]

    def to_dataframe(self) -> "pandas.DataFrame":
        import pandas

        header, rows = self.table()
        return pandas.DataFrame(rows, columns=header)


def predict(
    run: StrPath,
    *paths: Paths,
    max_error: float | None = None,
    min_confidence: float | None = None,
    trust: bool = False,
    csv: StrPath | None = None,
    device: str = "auto",
) -> Labelling:
    """Label the images in `paths`, which are files or folders, with a run's model.

    With `max_error` it abstains where the run's certificate cannot promise that share of wrong labels, and refuses if
    no certificate covers these images. `min_confidence` is a plain threshold, which promises nothing. Either, or
    `trust`, adds the columns confidence, unfamiliar and abstained to `csv`.
    """
    for flag, share in {"--max-error": max_error, "--min-confidence": min_confidence}.items():
        if share is not None and not 0 < share < 1:
            raise UserError(f"{flag} is a share between 0 and 1, such as 0.05 or 0.9, and not {share}")
    files, folder = images_in(paths), RunFolder.of(run)
    model, certificate = folder.model(pick_device(device)), read_certificate(folder)
    if csv:
        inputs = [*files, *files_read_by(folder)]
        check_outputs([Path(csv).expanduser()], inputs, [".csv"], "path,label,probability", folder.path)
    least = max(min_confidence or 0, 0 if max_error is None else _promised(run, certificate, max_error))
    calibration = calibration_of(folder, model, required=trust and not certificate)

    seen = Inspection(model, files, "Predicting")
    scaled = certificate or calibration
    confidences = sureness(seen.table.logits, scaled.temperature if scaled else 1)
    oddities = calibration.oddities(seen.structures) if calibration else [None] * len(confidences)
    shift = ""
    if certificate and len(confidences) and not certificate.covers(seen.table.features, confidences):
        shift = (
            f"These images differ clearly from those audited at {certificate.site}, so its certificate does not apply. "
        )
        certificate = None
        if max_error is not None:
            raise UserError(f"{shift}{_how_to_certify(run)}")

    found = Labelling(
        model.classes, errors=seen.errors, max_error=max_error, outlook=shift + outlook(folder, certificate)
    )
    if certificate:
        found.site, found.estimated_accuracy = certificate.site, certificate.overall.accuracy
    rows = zip(seen.table.samples, seen.table.logits.softmax(1).tolist(), confidences.tolist(), oddities, strict=True)
    for sample, row, confidence, oddity in rows:
        by_class = dict(zip(model.classes, row, strict=True))
        abstains = confidence < least or bool(oddity and (min_confidence or max_error))
        judged = confidence if scaled else None, oddity, abstains
        label = max(by_class, key=by_class.__getitem__)
        found.predictions.append(Prediction(sample.path, label, max(row), by_class, *judged))
    if least and found.predictions:
        found.coverage = fmean(not one.abstained for one in found.predictions)
    if csv:
        write_csv(Path(csv).expanduser(), *found.table(trust or bool(least)))
    return found


def _promised(run: StrPath, certificate: Certificate | None, max_error: float) -> float:
    if not certificate:
        raise UserError(f"--max-error needs labels from the site, and {run} has no certificate. {_how_to_certify(run)}")
    if (promise := certificate.promise(max_error)).min_confidence is None:
        raise UserError(certificate.why_not(promise))
    return promise.min_confidence


def _how_to_certify(run: StrPath) -> str:
    quoted = shlex.quote(os.fspath(run))
    return (
        f"Run `sagnet-rp label {quoted} IMAGES --count 200 --out audit`, and then `sagnet-rp certify {quoted} --labels "
        "FILE`.\n--min-confidence is a plain threshold, which promises nothing"
    )
