"""What a model's validation images say about when to believe it: `calibration.json`."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Literal

import torch
from pydantic import BaseModel, Field, PositiveFloat, PositiveInt
from scipy.optimize import minimize_scalar
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, cross_entropy

from sagnet_rp.datasets.dataset import Sample
from sagnet_rp.errors import UserError
from sagnet_rp.evaluation.predictions import Predictions, predictions_of
from sagnet_rp.files.formats import FORMAT, as_record, read_json
from sagnet_rp.files.progress import track
from sagnet_rp.files.threads import attempt_each
from sagnet_rp.files.writing import write_json
from sagnet_rp.models.classifier import BATCH, Classifier

CALIBRATION = "calibration.json"
UNFAMILIAR_SHARE = 0.05  # of the validation images fall below the familiar logit
BLANK_CONTRAST, NOISE_COHERENCE = 2.0, 0.15
LOOKED_AT = 32  # validation images, to tell whether flat or grainy ones are ordinary in this data
MOST_CUTS = 200

Oddity = Literal["blank", "noise", "unknown"]
CELLS = 16  # a side; coarse enough that resizing and compression leave the cells of noise independent


class Threshold(BaseModel):
    """Of the validation images, the share `coverage` is familiar and this confident; `error` of those are wrong."""

    confidence: float
    coverage: float
    error: float


class Calibration(BaseModel):
    format: int = FORMAT
    pictures: PositiveInt
    """The number of validation images."""
    temperature: PositiveFloat
    """Confidence is the largest entry of softmax(logits / temperature)."""
    accuracy_confidence: float
    """The share of images above this confidence estimates the accuracy."""
    familiar_logit: float
    """An image whose largest logit is below this is `unknown`."""
    blank_contrast: float | None
    noise_coherence: float | None
    """None where many validation images are flat, or grainy, themselves."""
    class_shares: list[float]
    cuts: list[Threshold] = Field(default_factory=list)
    """By rising error: for each error rate, the cut that keeps most."""
    inherited: bool = False
    """Fitted to the model from which this one was adapted."""

    def confidence(self, logits: Tensor) -> Tensor:
        return (logits.double() / self.temperature).softmax(1).amax(1)

    def least_confidence(self, max_error: float) -> float:
        """The confidence to ask for; infinite if even the surest validation images were wrong more often."""
        return min((cut.confidence for cut in self.cuts if cut.error <= max_error), default=math.inf)

    def oddities(self, logits: Tensor, structures: Tensor) -> list[Oddity | None]:
        """What makes each image unlike those of training, if anything does."""
        return [
            self._oddity(top, *pair) for top, pair in zip(logits.amax(1).tolist(), structures.tolist(), strict=True)
        ]

    def _oddity(self, top: float, contrast: float, coherence: float) -> Oddity | None:
        if self.blank_contrast is not None and contrast < self.blank_contrast:
            return "blank"
        if self.noise_coherence is not None and contrast >= BLANK_CONTRAST and abs(coherence) < self.noise_coherence:
            return "noise"
        return "unknown" if top < self.familiar_logit else None

    def save(self, run: Path) -> None:
        write_json(run / CALIBRATION, self.model_dump())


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
    confidence, wrong = (logits / temperature).softmax(1).amax(1), logits.argmax(1) != labels
    familiar_logit = _threshold(logits.amax(1), int(UNFAMILIAR_SHARE * len(labels)))
    familiar = logits.amax(1) >= familiar_logit
    contrast, coherence = structures.abs().quantile(0.1, 0).tolist()
    return Calibration(
        pictures=len(labels),
        temperature=temperature,
        accuracy_confidence=_threshold(confidence, int(wrong.sum())),
        familiar_logit=familiar_logit,
        blank_contrast=BLANK_CONTRAST if contrast >= BLANK_CONTRAST else None,
        noise_coherence=NOISE_COHERENCE if coherence >= NOISE_COHERENCE else None,
        class_shares=(labels.bincount(minlength=logits.shape[1]).double() / len(labels)).tolist(),
        cuts=_cuts(confidence[familiar], wrong[familiar], len(labels)),
    )


def fit_temperature(logits: Tensor, labels: Tensor) -> float:
    """By likelihood (Guo et al. 2017). One image's worth of smoothing keeps a flawless set from giving certainty."""

    def loss(log_temperature: float) -> float:
        return float(cross_entropy(logits / math.exp(log_temperature), labels, label_smoothing=1 / (len(labels) + 1)))

    return math.exp(minimize_scalar(loss, bounds=(-7, 7), method="bounded").x)


def _threshold(values: Tensor, below: int) -> float:
    """A value with that many under it. It lies between two, so that another machine's rounding moves none across."""
    ordered = values.sort().values
    padded = torch.cat([ordered[:1] - 1e-3, ordered, ordered[-1:] + 1e-3])
    return float(padded[below : below + 2].mean())


def _cuts(confidence: Tensor, wrong: Tensor, images: int) -> list[Threshold]:
    confidence, order = confidence.sort(descending=True)
    levels, errors = [*confidence.tolist(), 0.0], wrong[order].cumsum(0).tolist()
    cuts: list[Threshold] = []
    for kept in range(len(errors), 0, -1):
        error = errors[kept - 1] / kept
        if levels[kept] < levels[kept - 1] and (not cuts or error < cuts[-1].error):
            between = (levels[kept] + levels[kept - 1]) / 2 if kept < len(errors) else levels[kept - 1] - 1e-3
            cuts.append(Threshold(confidence=between, coverage=kept / images, error=error))
    step = max(1, math.ceil(len(cuts) / MOST_CUTS))
    return [*cuts[:0:-1][::step], *cuts[:1]]


def structure(views: Tensor) -> Tensor:
    """`(B, 2)` for uint8 views `(B, H, W, 3)`: contrast, and coherence.

    Contrast is the largest standard deviation of a channel, in grey levels, and is near 0 for a blank frame.
    Coherence is the correlation between neighbouring cells of a grid of mean colours, and is near 0 for noise.
    """
    images = views.permute(0, 3, 1, 2).contiguous().float()
    cells = adaptive_avg_pool2d(images, CELLS)
    cells = cells - cells.mean((2, 3), keepdim=True)
    pairs = (cells[..., 1:] * cells[..., :-1]).mean((1, 2, 3)) + (cells[:, :, 1:] * cells[:, :, :-1]).mean((1, 2, 3))
    coherence = pairs / (2 * cells.square().mean((1, 2, 3))).clamp_min(1e-9)
    return torch.stack([images.std((2, 3)).amax(1), coherence], 1)


class Inspection:
    """A model's answers for unlabelled files, with the `structures` of those it read, and the others' `errors`."""

    def __init__(
        self, model: Classifier, files: Sequence[Path | str], description: str, features: bool = False
    ) -> None:
        self.errors: list[str] = []
        samples: list[Sample] = []
        structures = [torch.empty(0, 2)]

        def readable() -> Iterator[Tensor]:
            views = track(attempt_each(model.preprocessing.view, files), description, len(files))
            for file, view in zip(files, views, strict=True):
                if isinstance(view, UserError):
                    self.errors.append(str(view))
                else:
                    samples.append(Sample(str(file), "", "", str(file)))
                    yield view

        def batches(views: Iterator[Tensor]) -> Iterator[Tensor]:
            while batch := list(islice(views, model.preprocessing.at_once(BATCH))):
                structures.append(structure(stacked := torch.stack(batch)))
                yield stacked

        self.table = predictions_of(model, samples, features=features, views=batches(readable()))
        self.structures = torch.cat(structures)
