"""What a model's validation images say about when to believe it: `calibration.json`."""

import math
from collections.abc import Iterator, Sequence
from itertools import compress, islice
from pathlib import Path
from typing import Literal

import torch
from pydantic import BaseModel, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import cross_entropy

from sagnet_rp.datasets.dataset import Sample
from sagnet_rp.errors import UserError
from sagnet_rp.evaluation.predictions import Predictions, predictions_of
from sagnet_rp.files.formats import FORMAT, as_record, read_json
from sagnet_rp.files.progress import track
from sagnet_rp.files.threads import attempt_each
from sagnet_rp.files.writing import write_json
from sagnet_rp.loading.preprocessing import Preprocessing, structure
from sagnet_rp.models.classifier import BATCH, Classifier

CALIBRATION = "calibration.json"
BLANK_CONTRAST, NOISE_COHERENCE = 2.0, 0.15
LOOKED_AT = 32  # validation images, to tell whether flat or grainy ones are ordinary in this data

Oddity = Literal["blank", "noise"]


class Calibration(BaseModel):
    format: int = FORMAT
    pictures: PositiveInt
    """The number of validation images."""
    temperature: PositiveFloat
    """Confidence is the largest entry of softmax(logits / temperature)."""
    blank_contrast: float | None
    noise_coherence: float | None
    """None where many validation images are flat, or grainy, themselves."""
    class_shares: list[float]
    inherited: bool = False
    """Fitted to the model from which this one was adapted."""

    def confidence(self, logits: Tensor) -> Tensor:
        return sureness(logits, self.temperature)

    def oddities(self, structures: Tensor) -> list[Oddity | None]:
        """What makes each image unlike those of training, if anything does."""
        return [self._oddity(*pair) for pair in structures.tolist()]

    def _oddity(self, contrast: float, coherence: float) -> Oddity | None:
        if self.blank_contrast is not None and contrast < self.blank_contrast:
            return "blank"
        if self.noise_coherence is not None and contrast >= BLANK_CONTRAST and abs(coherence) < self.noise_coherence:
            return "noise"
        return None

    def save(self, run: Path) -> None:
        write_json(run / CALIBRATION, self.model_dump())


def sureness(logits: Tensor, temperature: float) -> Tensor:
    return (logits.double() / temperature).softmax(1).amax(1)


def read_calibration(run: Path) -> Calibration | None:
    path = run / CALIBRATION
    what = "a calibration (delete it, and it is fitted again)"
    return as_record(Calibration, read_json(path), path, what) if path.exists() else None


def calibrate(model: Classifier, val: Predictions) -> Calibration:
    """From the model's answers for the validation images. It makes no pass of its own."""
    spread = [sample.path for sample in val.samples[:: math.ceil(len(val.samples) / LOOKED_AT)]]
    structures = torch.cat([structure(views) for views in model.preprocessing.views(spread)])
    return fit_calibration(val.logits, val.labels, structures)


def fit_calibration(logits: Tensor, labels: Tensor, structures: Tensor) -> Calibration:
    logits = logits.double()
    temperature = fit_temperature(logits, labels)
    contrast, coherence = structures.abs().quantile(0.1, 0).tolist()
    return Calibration(
        pictures=len(labels),
        temperature=temperature,
        blank_contrast=BLANK_CONTRAST if contrast >= BLANK_CONTRAST else None,
        noise_coherence=NOISE_COHERENCE if coherence >= NOISE_COHERENCE else None,
        class_shares=(labels.bincount(minlength=logits.shape[1]).double() / len(labels)).tolist(),
    )


def fit_temperature(logits: Tensor, labels: Tensor) -> float:
    """By likelihood (Guo et al. 2017). One image's worth of smoothing keeps a flawless set from giving certainty."""

    from scipy.optimize import minimize_scalar  # which `predict` should not wait for

    def loss(log_temperature: float) -> float:
        return float(cross_entropy(logits / math.exp(log_temperature), labels, label_smoothing=1 / (len(labels) + 1)))

    return math.exp(minimize_scalar(loss, bounds=(-7, 7), method="bounded").x)


class Inspection:
    """A model's answers for unlabelled files, with the `structures` of those it read, and the others' `errors`."""

    def __init__(self, model: Classifier, files: Sequence[Path | str], description: str) -> None:
        self.errors: list[str] = []
        self.samples: list[Sample] = []
        self.structures = torch.empty(0, 2)
        if model.encoder:
            structures = model.encoder.look(files)[1]
            unread = structures[:, 0].isnan()
            self.errors = [*map(str, attempt_each(model.preprocessing.view, [*compress(files, unread.tolist())]))]
            self.samples = [Sample(str(file), "", "", str(file)) for file in compress(files, (~unread).tolist())]
            self.structures = structures[~unread]
        views = None if model.encoder else self._batches(model.preprocessing, files, description)
        self.table = predictions_of(model, self.samples, features=True, views=views)

    def _batches(self, preprocessing: Preprocessing, files: Sequence[Path | str], description: str) -> Iterator[Tensor]:
        read = zip(files, track(attempt_each(preprocessing.view, files), description, len(files)), strict=True)
        while batch := list(islice(read, preprocessing.at_once(BATCH))):
            self.errors += [str(view) for _, view in batch if isinstance(view, UserError)]
            if good := [(file, view) for file, view in batch if not isinstance(view, UserError)]:
                self.samples += [Sample(str(file), "", "", str(file)) for file, _ in good]
                views = torch.stack([view for _, view in good])
                self.structures = torch.cat([self.structures, structure(views)])
                yield views
