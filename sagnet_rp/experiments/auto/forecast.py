"""What `auto` reports: its candidates, its winner, and the accuracy to expect at a new site."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel, Field, SerializerFunctionWrapHandler, model_serializer

from sagnet_rp.datasets.dataset import ROLES
from sagnet_rp.errors import first_few
from sagnet_rp.evaluation.intervals import Interval, share_interval
from sagnet_rp.evaluation.metrics import domain_scores, is_near_chance, summary_scores
from sagnet_rp.evaluation.predictions import labels_of
from sagnet_rp.experiments.auto.comparison import Comparison
from sagnet_rp.files.formats import FORMAT
from sagnet_rp.settings.loading import Tree

FEW_IMAGES = 100
CONFIDENCE = 0.9
SYMMETRIES = {
    "none": "The images have an upright, and a mirror changes them.",
    "mirror": "The images have an upright, and may be mirrored.",
    "all": "The images have no upright, so they are turned and mirrored.",
}


class Candidate(BaseModel):
    name: str
    backbone: str
    tuning: str
    web_trained: bool
    size: int | None = None
    steps: int | None = None
    """Of fine-tuning, if it has any."""
    latency: float | None = None
    """Milliseconds an image, from its arithmetic, on a quiet machine of this kind."""
    score: float | None = None
    """The metric with each fold left out in turn. It chose the winner, and so flatters it."""
    knows_by_name: bool = False
    """Whether the class names alone, with no training, told the classes apart."""
    penalty: float | None = None
    """The penalty that a winning probe chose."""
    skipped: str | None = None
    """Why it was not compared."""


class Forecast(BaseModel):
    """The scores on each domain, of the candidate that the other folds chose, fitted without that domain."""

    accuracy: float
    """The mean over the domains."""
    balanced_accuracy: float
    worst: float
    worst_domain: str
    best: float
    interval: Interval | None = None
    """From the lowest to the highest end of the domains' own 90% intervals."""
    by_domain: dict[str, float]
    chosen: dict[str, str]
    """The candidate that won without each domain."""
    after_adapting: dict[str, float] = {}
    """The accuracy and the balanced accuracy of the same models, once each is adapted to its domain."""

    @model_serializer(mode="wrap")
    def _only_what_was_found(self, dump: SerializerFunctionWrapHandler) -> Tree:
        return {name: value for name, value in dump(self).items() if name in self.model_fields_set}


class AutoResult(BaseModel):
    """What `auto` found. It can stand wherever the run folder's path can. Accuracies are fractions."""

    format: int = FORMAT
    folder: Path = Field(Path(), exclude=True)
    winner: str
    estimate: Forecast | None
    """For a new site. A single domain gives none."""
    same_site_accuracy: float | None
    """What a single domain gives instead: the same estimate, for new images of that domain."""
    same_site_interval: Interval | None = None
    sources: list[str]
    metric: str
    symmetry: str | None = None
    """What the images were found to allow, as `data.symmetry` names it."""
    candidates: list[Candidate]
    settings: dict[str, Any] = {}
    """Where the winner's run differs from its config, because of the images or the time."""
    target_accuracy: dict[str, float] = {}
    """The trained winner's, on domains that `data.target` kept out of everything."""
    adapted: list[str] = []
    """What adapting to the new site did. The estimate is then that of adapted models."""
    warnings: list[str]
    seconds: float
    request: dict[str, Any]
    """Hashes of the data and of each candidate's settings, and the minutes."""

    def __fspath__(self) -> str:
        return str(self.folder)

    def __str__(self) -> str:
        winner = next(candidate for candidate in self.candidates if candidate.name == self.winner)
        label = ", whose backbone was trained on the web" if winner.web_trained else ""
        lines = [SYMMETRIES[self.symmetry]] if self.symmetry else []
        lines.append(f"The winner is {self.winner}{label}. Run folder: {self.folder}")
        if winner.knows_by_name:
            lines.append("It knows these classes by their names, so it depends least on how the sources look.")
        elif (winner.score or 0) < max(candidate.score or 0 for candidate in self.candidates):
            lines.append("It is the fastest of those whose scores lie within the noise of the best.")
        lines += [*self.adapted, *self._expectation()]
        for name, accuracy in self.target_accuracy.items():
            lines.append(f"On {name}, which was held out, it scores {accuracy:.1%}.")
        return "\n".join(lines)

    def _expectation(self) -> list[str]:
        estimate = self.estimate
        if not estimate:
            ends = " ({:.1%} to {:.1%})".format(*self.same_site_interval) if self.same_site_interval else ""
            return [
                "With one site, the accuracy at a new site cannot be estimated: that takes a second domain.",
                f"On new images of the same site expect about {self.same_site_accuracy:.1%}{ends}, and less elsewhere.",
            ]
        count = len(estimate.by_domain)
        low, high = estimate.interval or (estimate.worst, estimate.best)
        error = " with their sampling error" if estimate.interval else ""
        lines = [
            f"At a new site, expect an accuracy of about {estimate.accuracy:.1%} "
            f"({estimate.balanced_accuracy:.1%} if every class counts the same).",
            f"Your {count} domains, each treated as new, range from {low:.1%} to {high:.1%}{error}; "
            f"the worst case is {estimate.worst_domain}.",
            f"A site that differs as they do is worse than all of them about once in {count + 1} times, "
            "and one that differs more can fall far below that range.",
        ]
        if estimate.after_adapting and not self.adapted:
            lines.append(f"After `sagnet-rp adapt`, expect about {estimate.after_adapting['accuracy']:.1%}.")
        if count == 2:
            lines.append("With two domains this is rough: each figure comes from a model that learnt from one alone.")
        return lines


def verdict(comparison: Comparison) -> Tree:
    """Return the keys of `auto.json` that follow from the comparison."""
    folds = comparison.all_folds
    choices = comparison.choices_without_each_fold()
    answers = [comparison.answers[name][fold] for fold, name in enumerate(choices)]
    samples = comparison.samples(folds)
    predicted = comparison.predicted(answers, folds)
    tallies = comparison.tallies(predicted, samples)
    scores = summary_scores(tallies)
    adapted = summary_scores(comparison.tallies(comparison.predicted(answers, folds, adapted=True), samples))
    by_domain = {domain: domain_scores(counts)["accuracy"] for domain, counts in tallies.items()}
    chosen = {
        domain: name for name, split in zip(choices, comparison.folds.splits, strict=True) for domain in split.target
    }
    estimate = Forecast(
        accuracy=scores["accuracy"],
        balanced_accuracy=scores["balanced_accuracy"],
        worst=min(by_domain.values()),
        worst_domain=min(by_domain, key=by_domain.__getitem__),
        best=max(by_domain.values()),
        interval=_range_with_sampling_error(comparison, predicted),
        by_domain=by_domain,
        chosen=dict(sorted(chosen.items())),
        after_adapting={name: adapted[name] for name in ("accuracy", "balanced_accuracy")},
    )
    is_one_site = len(by_domain) == 1 or all(domain.lower() in ROLES for domain in by_domain)  # such as train and val
    return {
        "winner": comparison.winner(folds),
        "estimate": None if is_one_site else estimate,
        "same_site_accuracy": estimate.accuracy if is_one_site else None,
        "same_site_interval": estimate.interval if is_one_site else None,
        "sources": list(by_domain),
        "metric": comparison.metric,
        "warnings": _warnings(comparison, estimate),
    }


def _range_with_sampling_error(comparison: Comparison, predicted: torch.Tensor) -> Interval:
    samples = comparison.samples(comparison.all_folds)
    folds = comparison.folds
    right = (predicted == labels_of(samples, comparison.classes)).numpy()
    domains = np.array([sample.domain for sample in samples])
    groups = np.array([folds.groups[sample] for sample in samples])
    weights = np.array([folds.weights[sample] for sample in samples])
    ends: list[float] = []
    for domain in np.unique(domains):
        rows = domains == domain
        ends += share_interval(right[rows], groups[rows], CONFIDENCE, weights[rows])
    return min(ends), max(ends)


def _warnings(comparison: Comparison, estimate: Forecast) -> list[str]:
    samples = comparison.samples(comparison.all_folds)
    warnings = []
    chance = 1 / len({sample.label for sample in samples})
    balanced = estimate.balanced_accuracy
    if is_near_chance(balanced, chance):
        warnings.append(
            f"The estimate is near chance: its balanced accuracy is {balanced:.1%}, where guessing gives {chance:.1%}. "
            "Check the labels, and that each class looks alike in every domain"
        )
    sizes = Counter(sample.domain for sample in samples)
    if few := [f"{name} has {size}" for name, size in sorted(sizes.items()) if size < FEW_IMAGES]:
        warnings.append(f"An accuracy on under {FEW_IMAGES} images can be off by ten points or more: {first_few(few)}")
    if left_out := comparison.folds.left_out:
        warnings.append(f"{left_out} images are not scored, since the model would have met a copy or the group of each")
    return warnings
