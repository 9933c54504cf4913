"""Intervals for shares, for differences of shares and for an AUC. The images of one group count as dependent."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import betaincinv, ndtri

Interval = tuple[float, float]


def exact_interval(right: float, count: float, confidence: float) -> Interval:
    """Return Clopper and Pearson's two-sided interval. The counts may be effective ones, and so need not be whole."""
    tail = (1 - confidence) / 2
    low = betaincinv(right, count - right + 1, tail) if right > 0 else 0
    high = betaincinv(right + 1, count - right, 1 - tail) if right < count else 1
    return float(low), float(high)


def effective_count(groups: Sequence[int] | np.ndarray, weights: np.ndarray | None = None) -> float:
    """Return how many independent images these are worth, if all images of a group were alike (Kish 1965)."""
    sizes = np.bincount(groups, weights)
    return float(sizes.sum() ** 2 / np.square(sizes).sum())


def share_interval(
    hits: np.ndarray, groups: np.ndarray, confidence: float, weights: np.ndarray | None = None
) -> Interval:
    """Return the interval for the share of `hits`, where `groups` numbers each image's group."""
    count = effective_count(groups, weights)
    return exact_interval(float(np.average(hits, weights=weights)) * count, count, confidence)


def paired_interval(gains: float, losses: float, count: float, confidence: float) -> Interval:
    """Return the interval for the difference of two accuracies on the same images (Agresti and Min 2005).

    `gains` and `losses` count the images that only the one, and only the other, has right.
    """
    gain = (gains + 0.5) / (count + 2)
    loss = (losses + 0.5) / (count + 2)
    half = float(ndtri((1 + confidence) / 2)) * math.sqrt((gain + loss - (gain - loss) ** 2) / (count + 2))
    return max(-1.0, gain - loss - half), min(1.0, gain - loss + half)


def auc_interval(auc: float, positives: float, negatives: float, confidence: float) -> Interval:
    """Return the values whose own standard error reaches to this AUC (Newcombe 2006), which stays wide at 1."""
    values = np.linspace(0, 1, 10_001)
    others = (positives + negatives) / 2 - 1
    pairs = 1 + others * ((1 - values) / (2 - values) + values / (1 + values))
    errors = np.sqrt(values * (1 - values) * pairs / (positives * negatives))
    inside = values[np.abs(values - auc) <= ndtri((1 + confidence) / 2) * errors + 1e-4]
    return float(inside[0]), float(inside[-1])
