"""What a model's validation images say about when to believe it: `calibration.json`."""

import math
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import cross_entropy

from sagnet_rp.files.formats import FORMAT, as_record, read_json
from sagnet_rp.files.writing import write_json

CALIBRATION = "calibration.json"
BLANK_CONTRAST, NOISE_COHERENCE = 2.0, 0.15
TEXTURE_MARGIN = 3
"""Fine textures, such as tissue, come near noise. The limit for noise stays this many times below their coherence."""

Unfamiliar = Literal["blank", "noise", "foreign"]
"""Why an image is unlike those of training, or, if it is foreign, unlike those of a site's audit."""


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
        return confidence_of(logits, self.temperature)

    def unfamiliar(self, structures: Tensor) -> list[Unfamiliar | None]:
        """Return what makes each image unlike those of training, if anything does."""
        return [self._kind_of(contrast, coherence) for contrast, coherence in structures.tolist()]

    def _kind_of(self, contrast: float, coherence: float) -> Unfamiliar | None:
        if self.blank_contrast is not None and contrast < self.blank_contrast:
            return "blank"
        if self.noise_coherence is not None and contrast >= BLANK_CONTRAST and abs(coherence) < self.noise_coherence:
            return "noise"
        return None

    def save(self, run: Path) -> None:
        write_json(run / CALIBRATION, self.model_dump())


def confidence_of(logits: Tensor, temperature: float) -> Tensor:
    return (logits.double() / temperature).softmax(1).amax(1)


def read_calibration(run: Path) -> Calibration | None:
    path = run / CALIBRATION
    what = "a calibration (delete it, and it is fitted again)"
    return as_record(Calibration, read_json(path), path, what) if path.exists() else None


def fit_calibration(logits: Tensor, labels: Tensor, structures: Tensor) -> Calibration:
    logits = logits.double()
    temperature = fit_temperature(logits, labels)
    contrast, coherence = structures.abs().quantile(0.1, 0).tolist()
    return Calibration(
        pictures=len(labels),
        temperature=temperature,
        blank_contrast=BLANK_CONTRAST if contrast >= BLANK_CONTRAST else None,
        noise_coherence=min(NOISE_COHERENCE, coherence / TEXTURE_MARGIN) if coherence >= NOISE_COHERENCE else None,
        class_shares=(labels.bincount(minlength=logits.shape[1]).double() / len(labels)).tolist(),
    )


def fit_temperature(logits: Tensor, labels: Tensor) -> float:
    """Return the likeliest temperature (Guo et al. 2017). A little smoothing keeps a flawless set from certainty."""
    from scipy.optimize import minimize_scalar  # which `predict` should not wait for

    def loss(log_temperature: float) -> float:
        return float(cross_entropy(logits / math.exp(log_temperature), labels, label_smoothing=1 / (len(labels) + 1)))

    return math.exp(minimize_scalar(loss, bounds=(-7, 7), method="bounded").x)
