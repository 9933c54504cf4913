"""Choosing by leaving each part of the sources out, and forecasting from a part that this choice never saw."""

from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from math import sqrt
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from pydantic import BaseModel, Field
from torch import Tensor

from sagnet_rp.datasets.copies import copy_sets
from sagnet_rp.datasets.dataset import ROLES, Sample
from sagnet_rp.datasets.splits import ByDomain, Split, first_best, leave_out, members_of
from sagnet_rp.errors import UserError, first_few
from sagnet_rp.evaluation.predictions import domain_scores, is_near_chance, labels_of, summary_scores, tally
from sagnet_rp.files.cache import short_hash
from sagnet_rp.files.formats import FORMAT
from sagnet_rp.runs.held_out import ScoredSplit
from sagnet_rp.runs.provenance import Images, Provenance
from sagnet_rp.settings.loading import Tree

MOST_PARTS, PARTS_OF_ONE_DOMAIN = 5, 3
Tallies = dict[str, Tensor]
"""By domain."""
Fit = Callable[[list[Sample], list[Sample]], Mapping[float | None, Tensor]]
"""Learns from the first images, and gives the class numbers of the second: by penalty, the strongest first."""
Outcome = tuple[frozenset[int], int]
"""The parts that a fit left out, and the part that it is scored on."""
FEW_IMAGES = 100
NAMES_FALL_SHORT = 0.25  # of the winner's score


@dataclass(frozen=True)
class Parts:
    """Each part is a domain; of many domains, several; of a single domain, a third."""

    train: list[list[Sample]]
    scored: list[list[Sample]]
    val: ByDomain
    left_out: int
    """Images that are not scored, because a copy or their group could be learnt from elsewhere."""

    @classmethod
    def of(cls, split: Split, earlier: Provenance, images: Images) -> Self:
        """Each part is audited as the target of a run on the others, which starts from the `earlier` weights."""
        domains = list(split.train)
        if len(domains) == 1:
            part_of = _thirds(split.train[domains[0]], images)
        else:
            part_of = {s: n % MOST_PARTS for n, name in enumerate(domains) for s in split.train[name] + split.val[name]}

        def among(part: ByDomain, numbers: Container[int]) -> ByDomain:
            chosen = {name: [s for s in samples if part_of.get(s) in numbers] for name, samples in part.items()}
            return {name: samples for name, samples in chosen.items() if samples}

        train, scored, whole = [], [], {name: split.train[name] + split.val[name] for name in domains}
        for others, own in leave_out(sorted({*part_of.values()})):
            trial = Split(among(split.train, others), among(split.val, others), among(whole, own), split.kind)
            audit = ScoredSplit.of(trial, earlier | Provenance.of(trial, images), images)
            for name, samples in audit.split.target.items():
                if not samples or (len(domains) > 1 and audit.roles[name] != "held out"):
                    raise UserError(
                        f"auto cannot treat {name!r} as new: another domain holds its images or its groups, or the "
                        "starting weights may have met them. Merge such domains, or start from other weights"
                    )
            train.append(members_of(among(split.train, own)))
            scored.append(members_of(audit.split.target))
        return cls(train, scored, split.val, len(part_of) - sum(map(len, scored)))

    def __len__(self) -> int:
        return len(self.train)

    @cached_property
    def samples(self) -> list[Sample]:
        return [*dict.fromkeys(chain(*self.train, *self.scored, *self.val.values()))]

    def sample(self, count: int) -> Self:
        """About that many images, spread evenly over the domains and classes, and at least three of each."""
        cells = defaultdict(list)
        for one in sorted(chain(*self.train), key=lambda one: short_hash(one.key)):
            cells[one.domain, one.label].append(one)
        kept = {one for members in cells.values() for one in members[: max(3, count // len(cells))]}
        train, scored = (
            [[one for one in part if one in kept] for part in parts] for parts in (self.train, self.scored)
        )
        val = {name: samples[:: -(-len(samples) * len(self.val) * 5 // count)] for name, samples in self.val.items()}
        return replace(
            self,
            train=train,
            scored=[some or whole[:1] for some, whole in zip(scored, self.scored, strict=True)],
            val=val,
        )

    def without(self, left_out: Collection[int]) -> list[Sample]:
        return [sample for number, part in enumerate(self.train) if number not in left_out for sample in part]

    def validating(self, samples: Iterable[Sample]) -> list[Sample]:
        """The validation images of these images' domains."""
        return [sample for domain in sorted({sample.domain for sample in samples}) for sample in self.val[domain]]


def _thirds(samples: list[Sample], images: Images) -> dict[Sample, int]:
    """Dealt like cards, class by class, with copies and groups kept together."""
    numbers = copy_sets([images[sample] for sample in samples], [sample.group for sample in samples])
    order = {
        n: (sample.label, short_hash(sample.group or sample.key)) for n, sample in zip(numbers, samples, strict=True)
    }
    if len(order) < PARTS_OF_ONE_DOMAIN:
        raise UserError(f"a single domain needs at least {PARTS_OF_ONE_DOMAIN} training images, or groups of them")
    part_of = {unit: place % PARTS_OF_ONE_DOMAIN for place, unit in enumerate(sorted(order, key=order.__getitem__))}
    return {sample: part_of[number] for sample, number in zip(samples, numbers, strict=True)}


class Option(NamedTuple):
    candidate: str
    penalty: float | None


def left_out_sets(parts: int) -> list[frozenset[int]]:
    """Each part, and each pair. A fit without a pair serves the inner choice of both."""
    sizes = (1, 2) if parts > 2 else (1,)
    return [frozenset(left_out) for size in sizes for _, left_out in leave_out(range(parts), size)]


class Comparison:
    def __init__(self, parts: Parts, classes: Sequence[str], metric: str) -> None:
        self.parts, self.classes, self.metric = parts, classes, metric
        self.outcomes: dict[Option, dict[Outcome, Tallies]] = {}

    @property
    def names(self) -> list[str]:
        return [*dict.fromkeys(option.candidate for option in self.outcomes)]

    def add(self, candidate: str, fit: Fit) -> None:
        """A candidate that fails on the way leaves nothing behind."""
        found: dict[Option, dict[Outcome, Tallies]] = defaultdict(dict)
        for left_out in left_out_sets(len(self.parts)):
            train = self.parts.without(left_out)
            tests = {part: self.parts.scored[part] for part in left_out}
            if len(self.parts) == 2:  # the one domain that remains has only its own validation images to choose by
                tests[1 - min(left_out)] = self.parts.validating(train)
            for penalty, predictions in fit(train, [s for test in tests.values() for s in test]).items():
                shares = predictions.split([len(test) for test in tests.values()])
                for (part, test), share in zip(tests.items(), shares, strict=True):
                    found[Option(candidate, penalty)][left_out, part] = self._tallies(share, test)
        self.outcomes |= found

    def score(self, option: Option, hidden: int | None = None) -> float:
        """The metric over the parts, each left out in turn. A `hidden` part is neither learnt from nor scored."""
        return summary_scores(self._left_out(option, hidden))[self.metric]

    def best_of(self, candidate: str, hidden: int | None = None) -> Option:
        """Ties go to the stronger penalty. Images of the site that was learnt from favour weak penalties, which
        travel worst: where there are no others, scores within a standard error of the best count as ties.
        """
        scores = {option: self.score(option, hidden) for option in self.outcomes if option.candidate == candidate}
        top, (counts, *other_sites) = max(scores.values()), self._left_out(next(iter(scores)), hidden).values()
        error = 0 if other_sites else sqrt(top * (1 - top) / int(counts[1].sum()))
        return first_best(scores, error)

    def best(self, hidden: int | None = None) -> Option:
        """Ties go to the earlier candidate."""
        return first_best({(best := self.best_of(name, hidden)): self.score(best, hidden) for name in self.names})

    def nested(self) -> tuple[Tallies, dict[str, Option]]:
        """For each domain, the outcome of the option that the other parts chose, and that option."""
        choices = [self.best(hidden=part) for part in range(len(self.parts))]
        outcomes = [self.outcomes[choice][frozenset([part]), part] for part, choice in enumerate(choices)]
        chosen = {domain: choice for choice, outcome in zip(choices, outcomes, strict=True) for domain in outcome}
        return _pooled(outcomes), chosen

    def _left_out(self, option: Option, hidden: int | None) -> Tallies:
        others = [part for part in range(len(self.parts)) if part != hidden]
        aside = frozenset(() if hidden is None else [hidden])
        return _pooled(self.outcomes[option][aside | {part} if len(others) > 1 else aside, part] for part in others)

    def _tallies(self, predictions: Tensor, samples: list[Sample]) -> Tallies:
        labels, tallies = labels_of(samples, self.classes), {}
        for domain in {sample.domain for sample in samples}:
            rows = torch.tensor([sample.domain == domain for sample in samples])
            tallies[domain] = tally(predictions[rows], labels[rows], len(self.classes))
        return tallies


def _pooled(outcomes: Iterable[Tallies]) -> Tallies:
    pooled: Tallies = {}
    for outcome in outcomes:
        pooled |= {domain: counts + pooled.get(domain, 0) for domain, counts in outcome.items()}
    return dict(sorted(pooled.items()))


class Candidate(BaseModel):
    name: str
    backbone: str
    tuning: str
    web_trained: bool
    latency: float | None = None
    """Milliseconds an image, from its arithmetic, on a quiet machine of this kind."""
    score: float | None = None
    """The metric with each domain left out in turn. It chose the winner, and so flatters it."""
    penalty: float | None = None
    """The best of a probe's penalties."""
    skipped: str | None = None
    """Why it was not compared."""


class Estimate(BaseModel):
    """From each domain in turn, with the model chosen and fitted without it."""

    accuracy: float
    """The mean over the domains."""
    balanced_accuracy: float
    worst: float
    worst_domain: str
    best: float
    by_domain: dict[str, float]
    chosen: dict[str, str]
    """The candidate that won without each domain."""


class AutoResult(BaseModel):
    """What `auto` found. It can stand wherever the run folder's path can. Accuracies are fractions."""

    format: int = FORMAT
    folder: Path = Field(Path(), exclude=True)
    winner: str
    estimate: Estimate | None
    """For a new site. A single domain gives none."""
    same_site_accuracy: float | None
    """What a single domain gives instead: the same nested estimate, for new images of that domain."""
    sources: list[str]
    metric: str
    candidates: list[Candidate]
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
        lines = [f"The winner is {self.winner}{label}. Run folder: {self.folder}", *self.adapted, *self._expectation()]
        lines += [
            f"On {name}, which was held out, it scores {right:.1%}." for name, right in self.target_accuracy.items()
        ]
        return "\n".join(lines)

    def _expectation(self) -> list[str]:
        if not (estimate := self.estimate):
            return [
                "With one site, the accuracy at a new site cannot be estimated: that takes a second domain.",
                f"On new images of the same site expect about {self.same_site_accuracy:.1%}, and less elsewhere.",
            ]
        count = len(estimate.by_domain)
        lines = [
            f"At a new site, expect an accuracy of about {estimate.accuracy:.1%} "
            f"({estimate.balanced_accuracy:.1%} if every class counts the same).",
            f"Your {count} domains, each treated as new, range from {estimate.worst:.1%} to {estimate.best:.1%}; "
            f"the worst case is {estimate.worst_domain}.",
            f"A site that differs as they do falls below that range about once in {count + 1} times, "
            "and one that differs more can fall far below it.",
        ]
        rough = "With two domains this is rough: each figure comes from a model that learnt from the other one alone."
        return [*lines, rough] if count == 2 else lines


def verdict(comparison: Comparison, named: Sequence[str]) -> Tree:
    """Keys of `auto.json`. `named` are the candidates that start from the class names."""
    tallies, chosen = comparison.nested()
    by_domain = {domain: domain_scores(counts)["accuracy"] for domain, counts in tallies.items()}
    scores, worst = summary_scores(tallies), min(by_domain, key=by_domain.__getitem__)
    estimate = Estimate(
        accuracy=scores["accuracy"],
        balanced_accuracy=scores["balanced_accuracy"],
        worst=by_domain[worst],
        worst_domain=worst,
        best=max(by_domain.values()),
        by_domain=by_domain,
        chosen={domain: chosen[domain].candidate for domain in by_domain},
    )
    one_site = len(by_domain) == 1 or all(domain.lower() in ROLES for domain in by_domain)  # such as train and val
    return {
        "winner": comparison.best().candidate,
        "estimate": None if one_site else estimate,
        "same_site_accuracy": estimate.accuracy if one_site else None,
        "sources": list(by_domain),
        "metric": comparison.metric,
        "warnings": [*_warnings(comparison, tallies), *_about_names(comparison, named)],
    }


def _warnings(comparison: Comparison, tallies: Tallies) -> Iterator[str]:
    parts, balanced = comparison.parts, summary_scores(tallies)["balanced_accuracy"]
    chance = 1 / int(torch.stack([*tallies.values()]).sum(0)[1].count_nonzero())
    if is_near_chance(balanced, chance):
        yield (
            f"The estimate is near chance: its balanced accuracy is {balanced:.1%}, where guessing gives {chance:.1%}. "
            "Check the labels, and that each class looks alike in every domain"
        )
    if few := [
        f"{name} has {int(counts[1].sum())}" for name, counts in tallies.items() if counts[1].sum() < FEW_IMAGES
    ]:
        yield f"An accuracy on under {FEW_IMAGES} images can be off by ten points or more: {first_few(few)}"
    if parts.left_out:
        yield f"{parts.left_out} images are not scored, since the model would have met a copy or the group of each"


def _about_names(comparison: Comparison, named: Sequence[str]) -> Iterator[str]:
    """Under its strongest penalty, a probe is little more than the class names."""
    for name in named:
        options = [option for option in comparison.outcomes if option.candidate == name and option.penalty]
        if options and comparison.score(options[0]) < (1 - NAMES_FALL_SHORT) * comparison.score(comparison.best()):
            yield (
                f"The class names tell {name} little. If the classes have everyday names, "
                "give each as --model.text.names.CLASS 'its name'"
            )
