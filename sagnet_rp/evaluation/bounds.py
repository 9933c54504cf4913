"""What labels of a random sample let one promise: exact binomial intervals, and thresholds whose error rate holds."""

import math

import numpy as np
from scipy.special import bdtr, betaincinv, ndtri

Interval = tuple[float, float]
START = 0.45
MOST_LABELS = 20_000


def exact_interval(right: int, count: int, confidence: float) -> Interval:
    """Clopper and Pearson's, two-sided."""
    tail = (1 - confidence) / 2
    low = betaincinv(right, count - right + 1, tail) if right else 0
    return float(low), float(betaincinv(right + 1, count - right, 1 - tail) if right < count else 1)


def paired_interval(gains: int, losses: int, count: int, confidence: float) -> Interval:
    """Of the difference of two accuracies on the same images, by those that only one has right (Agresti and Min
    2005).
    """
    gain, loss = (gains + 0.5) / (count + 2), (losses + 0.5) / (count + 2)
    half = float(ndtri((1 + confidence) / 2)) * math.sqrt((gain + loss - (gain - loss) ** 2) / (count + 2))
    return max(-1.0, gain - loss - half), min(1.0, gain - loss + half)


def _steps(count: int, rate: float, confidence: float) -> list[tuple[int, int]]:
    """For each number of errors, the fewest images among which so few would be too unlikely at `rate`; then all."""
    steps: list[tuple[int, int]] = []
    for images in range(1, count + 1):
        if bdtr(len(steps), images, rate) <= 1 - confidence:
            steps.append((images, len(steps)))
    return [*steps, (count, steps[-1][1])] if steps else []


def safe_threshold(sureness: np.ndarray, wrong: np.ndarray, rate: float, confidence: float) -> float | None:
    """Of images at least this sure, at most `rate` are wrong, with this `confidence`. None where none can be had.

    Thresholds are tested from strict to lax, up to the first that fails, which spends the risk only once (Angelopoulos
    et al. 2021). The order is fixed without the labels. It starts part of the way to where the model itself expects
    that rate, since among the few surest images a single mistake would end it.
    """
    order = np.argsort(-sureness, kind="stable")
    levels, errors = sureness[order], wrong[order].cumsum()
    hoped = int(((1 - levels).cumsum() <= rate * np.arange(1, len(levels) + 1)).sum())
    steps = _steps(len(levels), rate, confidence)
    first = max([0, *(number for number, (images, _) in enumerate(steps) if images <= START * hoped)])
    threshold = None
    for images, _ in steps[first:]:
        accepted = int((levels >= levels[images - 1]).sum())  # with its ties
        if bdtr(errors[accepted - 1], accepted, rate) > 1 - confidence:
            break
        threshold = float(levels[images - 1])
    return threshold


def labels_needed(sureness: np.ndarray, wrong: np.ndarray, rate: float, confidence: float) -> int | None:
    """About how many labels in all might reach `rate`, if further ones were like these. None where no number would."""
    errors, count = wrong[np.argsort(-sureness, kind="stable")].cumsum(), len(wrong)
    kept = np.arange(max(1, count // 4), count + 1)
    factor = 1.25
    while factor * count <= MOST_LABELS:
        if (bdtr(np.ceil(factor * errors[kept - 1]), (factor * kept).astype(int), rate) <= (1 - confidence) / 2).any():
            return 10 * math.ceil(factor * count / 10)
        factor *= 1.25
    return None
