"""A certificate: what the labels of one site have shown of one model, and what they let it promise there."""

import math

import numpy as np
from pydantic import BaseModel
from torch import Tensor

from sagnet_rp.evaluation.intervals import effective_count
from sagnet_rp.files.formats import FORMAT
from sagnet_rp.sites.appearance import Appearance, Clusters
from sagnet_rp.sites.bounds import finding_threshold, first_threshold, images_needed, labels_needed, safe_threshold
from sagnet_rp.sites.figures import ClassFigures, Share

RATES = (0.01, 0.02, 0.05, 0.1, 0.2)
"""Those that a certificate lists. `predict` can ask for any other too."""
CONFIDENCE_GAP = 0.2


class Promise(BaseModel):
    """At the site, at most `max_error` of the labels with at least `min_confidence` are wrong."""

    max_error: float
    min_confidence: float | None
    """None where the rate is out of reach."""
    coverage: float
    """The share of the audited images that it accepts."""
    labels_needed: int | None = None
    """Where it is out of reach: about how many labels in all might do, if any number would."""


class MissPromise(BaseModel):
    """At the site, at most `max_miss` of one class's images are missed.

    An image is given the class if its log odds for it reach `min_log_odds`, or if it is the likeliest class anyway.
    """

    must_find: str
    max_miss: float
    min_log_odds: float | None
    """None where the rate is out of reach."""
    false_alarms: Share | None = None
    """The images of other classes that are given this one."""
    labels_needed: int | None = None
    """Where it is out of reach: how many labelled images of the class it takes."""


class Audit(BaseModel):
    """The random sample's outcomes, from which a promise at any rate follows."""

    images: list[str] = []
    confidences: list[float]
    wrong: list[bool]
    groups: list[int]
    looks: list[int] = []
    """At which call of `certify` each image joined."""


class ClassAudit(BaseModel):
    """Each labelled image's log odds for one class that must be found."""

    scores: list[float]
    has_it: list[bool]
    is_given: list[bool]
    """Whether the class is the model's own answer."""
    groups: list[int]


class Certificate(BaseModel):
    """`certificate.json`. Accuracies are fractions. An image that the labeller could not tell counts as wrong."""

    format: int = FORMAT
    site: str
    site_id: str = ""
    is_remembered: bool = True
    """Whether the run has the site's record, with the labels behind this certificate."""
    is_source: bool = False
    """Whether the site is one that the model was trained on."""
    model: str
    """The SHA-256 of the checkpoint that was measured."""
    precision: str
    confidence: float
    """The probability with which each interval and each promise holds, taken by itself."""
    labelled: int
    """The images that the figures by class come from."""
    overall: Share | None
    """Of the random sample. Labels that were chosen in any other way give no overall figure."""
    commonest_class: str | None = None
    commonest_share: float | None = None
    """The accuracy of always giving the commonest class."""
    by_class: dict[str, Share]
    """Each class's sensitivity."""
    classes: dict[str, ClassFigures] = {}
    class_shares: dict[str, float] | None = None
    cannot_tell: int
    dependent: int
    """How many of the images share a group with an earlier one, or are copies of it."""
    left_out: dict[str, int] = {}
    """The labelled images that do not count, by the reason."""
    promises: list[Promise] = []
    miss_promises: list[MissPromise] = []
    temperature: float
    audit: Audit
    must_find: dict[str, ClassAudit] = {}
    appearance: Appearance
    clusters: Clusters | None = None
    residuals: Appearance | None = None
    """The appearance of the features about their clusters' centres."""
    started: str | None = None
    """When the first of its labels came in."""
    finished: str

    def promise(self, max_error: float) -> Promise:
        """Return what can be promised at this rate of errors."""
        if listed := [promise for promise in self.promises if promise.max_error == max_error]:
            return listed[0]
        confidences = np.array(self.audit.confidences)
        wrong = np.array(self.audit.wrong, bool)
        groups = np.array(self.audit.groups, int)
        looks = np.array(self.audit.looks or [0] * len(wrong))
        first = first_threshold(confidences, groups, looks, max_error, self.confidence)
        audit = confidences, wrong, groups
        least = None if first is None else safe_threshold(*audit, first, max_error, self.confidence)
        if least is not None:
            return Promise(max_error=max_error, min_confidence=least, coverage=float((confidences >= least).mean()))
        needed = labels_needed(*audit, first, max_error, self.confidence) if len(wrong) else None
        return Promise(max_error=max_error, min_confidence=None, coverage=0, labels_needed=needed)

    def miss_promise(self, name: str, max_miss: float) -> MissPromise:
        """Return what can be promised at this rate of misses, for a class of `must_find`."""
        audit = self.must_find[name]
        scores = np.array(audit.scores)
        has_it = np.array(audit.has_it, bool)
        groups = np.array(audit.groups, int)
        promise = MissPromise(must_find=name, max_miss=max_miss, min_log_odds=None)
        least = finding_threshold(scores[has_it], groups[has_it], max_miss, self.confidence)
        if least is None:
            largest = int(np.bincount(groups[has_it]).max(initial=1))
            enough = math.ceil(20 * largest / max_miss)
            promise.labels_needed = next(iter(images_needed(enough, largest, max_miss, self.confidence, 1)), None)
            return promise
        promise.min_log_odds = least
        if not has_it.all():
            alarms = (scores >= least) | np.array(audit.is_given)
            promise.false_alarms = Share.of(alarms[~has_it], groups[~has_it], self.confidence)
        return promise

    def shift(self, features: Tensor, confidences: Tensor, groups: np.ndarray, any_mix: bool) -> tuple[float, bool]:
        """Return the shift of these images from the audited ones, and whether they clearly differ.

        With `any_mix`, another mix of the classes is no shift. Otherwise the confidences must agree too, by the test
        of Kolmogorov and Smirnov.
        """
        independent = effective_count(groups)
        if any_mix and self.clusters and self.residuals:
            return self.residuals.shift(self.clusters.residuals(features), independent)
        shift, is_clear = self.appearance.shift(features, independent)
        audited = np.sort(self.audit.confidences)
        given = np.sort(confidences.numpy())
        if is_clear or not len(audited):
            return shift, is_clear
        both = np.concatenate([audited, given])
        gaps = np.searchsorted(audited, both, "right") / len(audited) - np.searchsorted(given, both, "right") / len(
            given
        )
        by_chance = 2.2 * math.sqrt(1 / self.appearance.images + 1 / independent)  # once in 10,000 times
        return shift, bool(np.abs(gaps).max() > max(CONFIDENCE_GAP, by_chance))

    def __str__(self) -> str:
        place = f"At {self.site}" + (", which the model was trained on," if self.is_source else "")
        if self.overall is None:
            return f"{place} {self.labelled} labels give figures by class. They are no random sample, so none overall."
        low, high = self.overall.interval
        return (
            f"{place} the accuracy is {self.overall.accuracy:.1%} ({low:.1%} to {high:.1%} with "
            f"{100 * self.confidence:g}% confidence), certified on {self.overall.images} labelled images."
        )
