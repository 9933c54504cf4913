"""Choosing among the candidates by their answers for the folds that they did not learn from."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from sagnet_rp.datasets.dataset import Sample
from sagnet_rp.datasets.splits import first_best, members_of
from sagnet_rp.evaluation.metrics import summary_scores, tally
from sagnet_rp.evaluation.predictions import labels_of
from sagnet_rp.experiments.auto.folds import Folds
from sagnet_rp.experiments.auto.trials import Answers

NOISE = 2  # standard errors of a difference, within which the faster candidate wins
KNOWN_BY_NAME = 0.9  # the balanced accuracy of the class names alone, from which a backbone knows the classes


@dataclass
class Comparison:
    folds: Folds
    classes: Sequence[str]
    metric: str
    after_adapting: bool
    """Whether the candidates are judged as they do once they are adapted."""
    answers: dict[str, list[Answers]] = field(default_factory=dict)
    """By candidate, for each fold."""
    latencies: dict[str, float] = field(default_factory=dict)

    @property
    def all_folds(self) -> range:
        return range(len(self.folds.splits))

    def samples(self, folds: Collection[int]) -> list[Sample]:
        return [sample for fold in folds for sample in members_of(self.folds.splits[fold].target)]

    def predicted(self, answers: Sequence[Answers], folds: Collection[int], adapted: bool | None = None) -> Tensor:
        adapted = self.after_adapting if adapted is None else adapted
        return torch.cat([answers[fold].adapted if adapted else answers[fold].plain for fold in folds])

    def tallies(self, predicted: Tensor, samples: Sequence[Sample]) -> dict[str, Tensor]:
        """Return each domain's tally, in which an image counts for as many as it stands for."""
        labels = labels_of(samples, self.classes)
        weights = torch.tensor([self.folds.weights[sample] for sample in samples], dtype=torch.float64)
        tallies = {}
        for domain in sorted({sample.domain for sample in samples}):
            rows = torch.tensor([sample.domain == domain for sample in samples])
            tallies[domain] = tally(predicted[rows], labels[rows], len(self.classes), weights[rows])
        return tallies

    def score(self, answers: Sequence[Answers], folds: Collection[int]) -> float:
        return summary_scores(self.tallies(self.predicted(answers, folds), self.samples(folds)))[self.metric]

    def knows_by_name(self, name: str, folds: Collection[int]) -> bool:
        """Return whether the candidate tells the classes apart by their names alone, with no training."""
        answers = [answer for fold in folds if (answer := self.answers[name][fold].by_name) is not None]
        if not answers:
            return False
        scores = summary_scores(self.tallies(torch.cat(answers), self.samples(folds)))
        return scores["balanced_accuracy"] >= KNOWN_BY_NAME

    def winner(self, folds: Collection[int]) -> str:
        """Return the fastest candidate whose score on these folds is within the noise of the best.

        One that knows the classes by name goes before faster ones. The others may score well only because the sources
        resemble each other, which a new site need not do.
        """
        preferred = sorted(self.answers, key=lambda name: (not self.knows_by_name(name, folds), self.latencies[name]))
        scores = {name: self.score(self.answers[name], folds) for name in preferred}
        best = first_best(scores)
        return first_best(scores, {name: NOISE * self._error_of_difference(name, best, folds) for name in scores})

    def choices_without_each_fold(self) -> list[str]:
        """Return for each fold the candidate that the others choose, so that its own luck has no say."""
        return [self.winner([other for other in self.all_folds if other != fold]) for fold in self.all_folds]

    def _error_of_difference(self, first: str, second: str, folds: Collection[int]) -> float:
        """Return the standard error of the difference of two scores on the same images. A group counts as one draw."""
        samples = self.samples(folds)
        labels = labels_of(samples, self.classes)
        rights = [(self.predicted(self.answers[name], folds) == labels).double().numpy() for name in (first, second)]
        differences = rights[0] - rights[1]
        shares = self._shares_in_score(samples)
        deviations = shares * (differences - shares @ differences)
        return float(np.linalg.norm(np.bincount([self.folds.groups[sample] for sample in samples], deviations)))

    def _shares_in_score(self, samples: Sequence[Sample]) -> np.ndarray:
        """Return how much each image counts. Domains count equally, and in a balanced metric so do their classes."""
        if self.metric in ("accuracy", "worst_domain"):
            weights = np.array([self.folds.weights[sample] for sample in samples])
        else:
            sizes = Counter((sample.domain, sample.label) for sample in samples)
            weights = np.array([1 / sizes[sample.domain, sample.label] for sample in samples])
        domains = np.unique([sample.domain for sample in samples], return_inverse=True)[1]
        shares = weights / np.bincount(domains, weights)[domains]
        return shares / shares.sum()
