"""`certificate.json`: what an audit at one site has shown of a run's model. And the one figure for a new site."""

import math
from typing import Self

import numpy as np
from pydantic import BaseModel
from torch import Tensor

from sagnet_rp.evaluation.bounds import Interval, labels_needed, safe_threshold
from sagnet_rp.files.cache import content_hashes
from sagnet_rp.files.formats import FORMAT, as_record, read_json
from sagnet_rp.files.progress import notice
from sagnet_rp.runs.result import read_result
from sagnet_rp.runs.run import RunFolder

CERTIFICATE, FORECAST = "certificate.json", "auto.json"
SHIFT, DEVIATIONS = 0.05, 5
"""A clear shift moves the mean feature by this share of the variance, and by this many deviations of chance."""
SURENESS_GAP = 0.2


class Share(BaseModel):
    right: int
    images: int
    accuracy: float
    interval: Interval


class Promise(BaseModel):
    max_error: float
    min_confidence: float | None
    """None where the rate is out of reach."""
    coverage: float
    """The share of the audited images that it accepts."""
    labels_needed: int | None = None
    """Where it is out of reach: about how many labels in all might do, if any number would."""


class Appearance(BaseModel):
    """Of the audited images' features, enough to tell others apart from them."""

    images: int
    mean: list[float]
    variance: float
    """The trace of their covariance."""
    chance: float
    """The root of twice the trace of its square: how far a squared distance varies by chance."""

    @classmethod
    def of(cls, features: Tensor) -> Self:
        centred = (features - features.mean(0)).double() / math.sqrt(max(1, len(features) - 1))
        chance = math.sqrt(2) * float((centred.T @ centred).norm())
        return cls(
            images=len(features), mean=features.mean(0).tolist(), variance=float(centred.square().sum()), chance=chance
        )

    def differs(self, features: Tensor) -> bool:
        noise = 1 / self.images + 1 / len(features)
        excess = float((features.mean(0) - features.new_tensor(self.mean)).square().sum()) - noise * self.variance
        return excess > max(SHIFT * self.variance, DEVIATIONS * noise * self.chance)


class Certificate(BaseModel):
    """Accuracies are fractions. An image that the labeller could not tell counts as wrong."""

    format: int = FORMAT
    site: str
    model: str
    """The SHA-256 of the checkpoint that was measured."""
    precision: str
    confidence: float
    """The probability with which each interval and each promise holds."""
    overall: Share
    by_class: dict[str, Share]
    cannot_tell: int
    dependent: int
    """Labelled images that do not count, as another of their group or a copy does."""
    promises: list[Promise] = []
    temperature: float
    sureness: list[float]
    wrong: list[bool]
    """Of each audited image, so that any rate can be asked for."""
    appearance: Appearance
    finished: str

    def promise(self, max_error: float) -> Promise:
        audit = np.array(self.sureness), np.array(self.wrong), max_error, self.confidence
        if (least := safe_threshold(*audit)) is None:
            return Promise(max_error=max_error, min_confidence=None, coverage=0, labels_needed=labels_needed(*audit))
        return Promise(max_error=max_error, min_confidence=least, coverage=float((audit[0] >= least).mean()))

    def why_not(self, promise: Promise) -> str:
        more = "The model is wrong more often than that even where it is surest"
        if promise.labels_needed:
            more = f"About {promise.labels_needed - self.overall.images} more labels might do"
        return (
            f"{self.overall.images} labels from {self.site} cannot promise {100 * promise.max_error:g}% errors. {more}"
        )

    def covers(self, features: Tensor, sureness: Tensor) -> bool:
        """False where the features, or by Kolmogorov and Smirnov the confidences, are clearly not the audited ones."""
        sets = np.sort(self.sureness), np.sort(sureness.numpy())
        shares = [np.searchsorted(one, np.concatenate(sets), "right") / len(one) for one in sets]
        by_chance = 2.2 * math.sqrt(1 / len(sets[0]) + 1 / len(sets[1]))  # once in 10,000 times
        return np.abs(shares[0] - shares[1]).max() <= max(SURENESS_GAP, by_chance) and not self.appearance.differs(
            features
        )

    def __str__(self) -> str:
        low, high = self.overall.interval
        return (
            f"At {self.site} the accuracy is {self.overall.accuracy:.1%} ({low:.1%} to {high:.1%} with "
            f"{100 * self.confidence:g}% confidence), certified on {self.overall.images} labelled images."
        )


def read_certificate(folder: RunFolder) -> Certificate | None:
    """A certificate is void once the weights have changed."""
    if not (path := folder.path / CERTIFICATE).is_file():
        return None
    certificate = as_record(Certificate, read_json(path), path, "a certificate")
    if [certificate.model] == content_hashes([folder.require_model()]):
        return certificate
    notice(f"{path} is void, since it measured other weights. Run `sagnet-rp certify` again.")
    return None


def outlook(folder: RunFolder, certificate: Certificate | None) -> str:
    """The certificate; else the range over left-out sites; else nothing. Validation accuracy never stands in."""
    if certificate:
        return str(certificate)
    left_out = {}
    if folder.result.is_file():
        result = read_result(folder.result)
        left_out = {
            name: share for name, share in result.target_accuracy.items() if result.target_roles[name] == "held out"
        }
    if (folder.path / FORECAST).is_file():
        left_out |= (read_json(folder.path / FORECAST).get("estimate") or {}).get("by_domain", {})
    if not left_out:
        return "The accuracy at a new site is not known. `sagnet-rp label` and `sagnet-rp certify` measure it."
    low, high = min(left_out.values()), max(left_out.values())
    found = f"{len(left_out)} left-out sites ranged from {low:.1%} to {high:.1%}"
    found = found if len(left_out) > 1 else f"one left-out site scored {low:.1%}"
    return f"The accuracy at a new site is not certified: {found}, and another may fall below that."
