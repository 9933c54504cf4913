"""Labels and probabilities for files and folders, and how far to trust each."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from sagnet_rp.deploy.run_data import Paths, StrPath, calibration_of, files_read_by, images_in
from sagnet_rp.errors import UserError
from sagnet_rp.evaluation.calibration import Calibration, Inspection, Oddity
from sagnet_rp.files.progress import notice
from sagnet_rp.files.writing import check_outputs, write_csv
from sagnet_rp.hardware import pick_device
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
    """Why the image is unlike those of training: it is blank, it is noise, or no class fits it well."""
    abstained: bool = False
    """At the error rate that was asked for, `label` should not be acted on."""


@dataclass
class Labelling:
    classes: list[str]
    predictions: list[Prediction] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    """One for each file that could not be read."""
    estimated_accuracy: float | None = None
    """Over all the images, from their confidence alone."""
    max_error: float | None = None
    coverage: float | None = None
    """The share of images on which the model did not abstain, if it was given `max_error`."""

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
    trust: bool = False,
    csv: StrPath | None = None,
    device: str = "auto",
) -> Labelling:
    """Label the images in `paths`, which are files or folders, with a run's model.

    With `max_error` it abstains on unfamiliar images, and below the confidence at which at most that share of the
    validation images' labels was wrong. That, or `trust`, insists on a calibration and adds its columns to `csv`.
    """
    if max_error is not None and not 0 <= max_error < 1:
        raise UserError(f"--max-error is a share from 0 to below 1, such as 0.05, and not {max_error}")
    files, folder, trust = images_in(paths), RunFolder.of(run), trust or max_error is not None
    model = folder.model(pick_device(device))
    if csv:
        inputs = [*files, *files_read_by(folder)]
        check_outputs([Path(csv).expanduser()], inputs, [".csv"], "path,label,probability", folder.path)
    calibration = calibration_of(folder, model, required=trust)

    seen = Inspection(model, files, "Predicting")
    found = Labelling(model.classes, errors=seen.errors, max_error=max_error)
    for sample, row in zip(seen.table.samples, seen.table.logits.softmax(1).tolist(), strict=True):
        by_class = dict(zip(model.classes, row, strict=True))
        found.predictions.append(Prediction(sample.path, max(by_class, key=by_class.__getitem__), max(row), by_class))
    if calibration and seen.table.samples:
        _judge(found, seen, calibration)
    if csv:
        write_csv(Path(csv).expanduser(), *found.table(trust))
    return found


def _judge(found: Labelling, seen: Inspection, calibration: Calibration) -> None:
    least = 0.0 if found.max_error is None else calibration.least_confidence(found.max_error)
    confidences = calibration.confidence(seen.table.logits).tolist()
    oddities = calibration.oddities(seen.table.logits, seen.structures)
    right = 0
    for one, confidence, oddity in zip(found.predictions, confidences, oddities, strict=True):
        one.confidence, one.unfamiliar = confidence, oddity
        one.abstained = found.max_error is not None and not (oddity is None and confidence >= least)
        right += confidence >= calibration.accuracy_confidence and oddity not in ("blank", "noise")
    found.estimated_accuracy = right / len(confidences)
    if found.max_error is not None:
        found.coverage = sum(not one.abstained for one in found.predictions) / len(confidences)
        if least > 1:
            notice("Even the surest validation images were wrong more often than that, so no label is accepted.")
        elif found.max_error * calibration.pictures < 1:
            notice(f"{calibration.pictures} validation images are too few to show an error rate as low as that.")
