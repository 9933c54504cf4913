"""Choosing by leaving each part out, and scoring that way of choosing on a part that it never saw."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import combinations
from math import sqrt
from typing import NamedTuple

import torch
from torch import Tensor

from sagnet_rp.data.dataset import Sample
from sagnet_rp.experiments.auto.budget import Budget
from sagnet_rp.experiments.auto.parts import Parts
from sagnet_rp.training.scores import confusion_matrix, summary_scores
from sagnet_rp.training.scoring import labels_of

Confusions = dict[str, Tensor]
"""By domain."""
Fit = Callable[[list[Sample], list[Sample]], Mapping[float | None, Tensor]]
"""Learns from the first pictures, and gives the class numbers of the second: by penalty, the strongest first."""
Outcome = tuple[frozenset[int], int]
"""The parts that a fit left out, and the part that it is scored on."""


class Option(NamedTuple):
    candidate: str
    penalty: float | None


def left_out_sets(parts: int) -> list[frozenset[int]]:
    """Each part, and each pair. A fit without a pair serves the inner choice of both."""
    sizes = (1, 2) if parts > 2 else (1,)
    return [frozenset(left_out) for size in sizes for left_out in combinations(range(parts), size)]


class Comparison:
    def __init__(self, parts: Parts, classes: Sequence[str], metric: str) -> None:
        self.parts, self.classes, self.metric = parts, classes, metric
        self.outcomes: dict[Option, dict[Outcome, Confusions]] = {}

    def add(self, candidate: str, fit: Fit, budget: Budget) -> None:
        """A candidate that fails on the way leaves nothing behind."""
        found: dict[Option, dict[Outcome, Confusions]] = defaultdict(dict)
        for left_out in budget.paced(left_out_sets(len(self.parts))):
            train = self.parts.without(left_out)
            tests = {part: self.parts.scored[part] for part in left_out}
            if len(self.parts) == 2:  # the one domain that remains has only its own validation pictures to choose by
                tests[1 - min(left_out)] = self.parts.validating(train)
            for penalty, predictions in fit(train, [s for test in tests.values() for s in test]).items():
                shares = predictions.split([len(test) for test in tests.values()])
                for (part, test), share in zip(tests.items(), shares, strict=True):
                    found[Option(candidate, penalty)][left_out, part] = self._confusions(share, test)
        self.outcomes |= found

    def score(self, option: Option, hidden: int | None = None) -> float:
        """The metric over the parts, each left out in turn. A `hidden` part is neither learnt from nor scored."""
        return round(summary_scores(self._left_out(option, hidden))[self.metric], 9)

    def best_of(self, candidate: str, hidden: int | None = None) -> Option:
        """Ties go to the stronger penalty. Pictures of the site that was learnt from favour weak penalties, which
        travel worst: where there are no others, scores within a standard error of the best count as ties.
        """
        scores = {option: self.score(option, hidden) for option in self.outcomes if option.candidate == candidate}
        top, (counts, *other_sites) = max(scores.values()), self._left_out(next(iter(scores)), hidden).values()
        error = 0 if other_sites else sqrt(top * (1 - top) / int(counts.sum()))
        return next(option for option, score in scores.items() if score >= top - error)

    def best(self, hidden: int | None = None) -> Option:
        """Ties go to the earlier candidate."""
        names = dict.fromkeys(option.candidate for option in self.outcomes)
        return max((self.best_of(name, hidden) for name in names), key=lambda option: self.score(option, hidden))

    def nested(self) -> tuple[Confusions, dict[str, Option]]:
        """For each domain, the outcome of the option that the other parts chose, and that option."""
        choices = [self.best(hidden=part) for part in range(len(self.parts))]
        outcomes = [self.outcomes[choice][frozenset([part]), part] for part, choice in enumerate(choices)]
        chosen = {domain: choice for choice, outcome in zip(choices, outcomes, strict=True) for domain in outcome}
        return _pooled(outcomes), chosen

    def _left_out(self, option: Option, hidden: int | None) -> Confusions:
        others = [part for part in range(len(self.parts)) if part != hidden]
        aside = frozenset(() if hidden is None else [hidden])
        return _pooled(self.outcomes[option][aside | {part} if len(others) > 1 else aside, part] for part in others)

    def _confusions(self, predictions: Tensor, samples: list[Sample]) -> Confusions:
        labels, confusions = labels_of(samples, self.classes), {}
        for domain in {sample.domain for sample in samples}:
            rows = torch.tensor([sample.domain == domain for sample in samples])
            confusions[domain] = confusion_matrix(predictions[rows], labels[rows], len(self.classes))
        return confusions


def _pooled(outcomes: Iterable[Confusions]) -> Confusions:
    pooled: Confusions = {}
    for outcome in outcomes:
        pooled |= {domain: counts + pooled.get(domain, 0) for domain, counts in outcome.items()}
    return dict(sorted(pooled.items()))
