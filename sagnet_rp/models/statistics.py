"""Class statistics of features, and the linear discriminant analysis (LDA) that follows from them."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

ROUNDS = 4
SHRINKAGE = 0.2
SPREAD = 2.5
"""How far a new discriminant's logits lie apart at the class means, which is about a trained classifier's."""


class Head(NamedTuple):
    """A linear classifier. `head(features)` gives its logits."""

    weight: Tensor
    bias: Tensor

    def __call__(self, features: Tensor) -> Tensor:
        return features @ self.weight.T + self.bias

    def scaled(self, factor: Tensor | float) -> "Head":
        return Head(factor * self.weight, factor * self.bias)

    def toward(self, other: "Head", share: float) -> "Head":
        return Head(self.weight.lerp(other.weight, share), self.bias.lerp(other.bias, share))

    def spread_at(self, means: Tensor) -> Tensor:
        """Return the deviation of the logits over the classes, on average over these points."""
        return self(means).std(1).mean().clamp_min(1e-12)


@dataclass(frozen=True)
class ClassStatistics:
    """All that adapting needs to know of a model's sources."""

    means: Tensor
    """`(K, D)`, one for each class."""
    covariance: Tensor
    """`(D, D)`, within the classes."""


def class_statistics(
    features: Tensor, labels: Tensor, domains: Tensor, classes: int, within_domains: bool = True
) -> ClassStatistics:
    """Return the statistics of features `(N, V, D)`, where every view counts, and each class of each domain alike.

    With `within_domains`, each domain's offset is taken out first, so that the covariance is that of a single site.
    A class without images gets the mean of all.
    """
    views = features.shape[1]
    rows = features.flatten(0, 1).double()
    labels = labels.repeat_interleave(views)
    domains = domains.unique(return_inverse=True)[1].repeat_interleave(views)
    cells = domains * classes + labels
    weights = 1 / cells.bincount()[cells].double()
    weights /= weights.sum()

    centre = weights @ rows
    rows = rows - centre
    means = _group_means(rows, weights, labels, classes)
    offsets = rows.new_zeros(int(domains.max()) + 1, rows.shape[1])
    for _ in range(ROUNDS if within_domains else 0):
        offsets = _group_means(rows - means[labels], weights, domains, len(offsets))
        means = _group_means(rows - offsets[domains], weights, labels, classes)

    residuals = ((rows - means[labels] - offsets[domains]) * weights.sqrt()[:, None]).float()
    return ClassStatistics((means + centre).float(), residuals.T @ residuals)


def _group_means(rows: Tensor, weights: Tensor, groups: Tensor, count: int) -> Tensor:
    sums = rows.new_zeros(count, rows.shape[1]).index_add_(0, groups, rows * weights[:, None])
    return sums / groups.bincount(weights, minlength=count).clamp_min(1e-30)[:, None]


def shrunk(covariance: Tensor, shrinkage: float) -> Tensor:
    """Return the covariance, moved by this share toward the multiple of the identity that has its trace."""
    variance = covariance.diagonal().mean().clamp_min(1e-12)
    result = (1 - shrinkage) * covariance
    result.diagonal().add_(shrinkage * variance)
    return result


def discriminant(means: Tensor, covariance: Tensor, shrinkage: float = SHRINKAGE) -> Head:
    """Return LDA's classifier for equally likely classes: w_k = S⁻¹ m_k and b_k = -w_k · m_k / 2.

    The means are taken from their own centre, which changes all logits alike and keeps them small.
    """
    centre = means.mean(0)
    factor = torch.linalg.cholesky(shrunk(covariance, shrinkage))
    weight = torch.cholesky_solve((means - centre).T, factor).T
    return Head(weight, -(weight * (means + centre)).sum(1) / 2)


def fit_discriminant(features: Tensor, labels: Tensor, domains: Tensor, classes: int) -> Head:
    """Return the discriminant of features `(N, V, D)`, at a trained classifier's scale. It ignores absent classes."""
    statistics = class_statistics(features, labels, domains, classes, within_domains=False)
    head = discriminant(statistics.means, statistics.covariance)
    weight, bias = head.scaled(SPREAD / head.spread_at(statistics.means))
    is_absent = labels.bincount(minlength=classes) == 0
    return Head(weight, bias - 10 * SPREAD * is_absent)
