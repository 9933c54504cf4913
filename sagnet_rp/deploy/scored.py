"""A model's answers for the labelled pictures of one domain."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from torch import Tensor

from sagnet_rp.data.dataset import Sample
from sagnet_rp.deploy.trust import Reliability, reliability
from sagnet_rp.training.calibration import Calibration
from sagnet_rp.training.scores import confusion_matrix

Role = Literal["validation", "held out", "trained on", "after adapting"]


@dataclass(frozen=True)
class Scored:
    domain: str
    role: Role
    samples: Sequence[Sample]
    labels: Tensor
    logits: Tensor
    calibration: Calibration | None

    @property
    def title(self) -> str:
        return f"{self.domain} ({self.role})"

    @cached_property
    def predicted(self) -> Tensor:
        return self.logits.argmax(1)

    @cached_property
    def right(self) -> Tensor:
        return self.predicted == self.labels

    @cached_property
    def confusion(self) -> Tensor:
        return confusion_matrix(self.predicted, self.labels, self.logits.shape[1])

    @cached_property
    def probability(self) -> Tensor:
        """The network's own, of the predicted class."""
        return self.logits.double().softmax(1).amax(1)

    @cached_property
    def confidence(self) -> Tensor:
        """Calibrated, if the run is."""
        return self.calibration.confidence(self.logits) if self.calibration else self.probability

    @cached_property
    def reliability(self) -> Reliability:
        return reliability(self.confidence, self.right)

    def calibration_errors(self) -> dict[str, float | None]:
        raw = reliability(self.probability, self.right).error
        return {"raw": raw, "calibrated": self.reliability.error if self.calibration else None}

    def rows(self, classes: Sequence[str]) -> Iterator[list[object]]:
        """Those of `predictions.csv`."""
        confidences = self.confidence.tolist() if self.calibration else [None] * len(self.samples)
        answers = zip(self.samples, self.predicted.tolist(), confidences, self.logits.softmax(1), strict=True)
        for sample, number, confidence, row in answers:
            label, shares = classes[number], row.tolist()
            given = [sample.path, self.domain, self.role, sample.label]
            yield [*given, label, label == sample.label, shares[number], confidence, *shares]
