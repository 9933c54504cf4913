"""Thresholds whose error rate holds at a site, by a test that stays valid when people look, label more and look again.

The test is a bet against the claim that the rate is not met (Waudby-Smith and Ramdas 2024). Under that claim the
bettor's wealth reaches 1 / (1 - confidence) at most that rarely, however long the labelling goes on. A group, such as a
patient, is one bet, with a stake that grows with its number of images.
"""

import math

import numpy as np
from scipy.special import logsumexp

HOPED = np.array([0, 0.2, 0.4, 0.6])
"""The true rates that the wealth is divided among, as shares of the promised rate."""
START = 0.45
MOST_LABELS = 20_000


def log_wealth(wrong: np.ndarray, groups: np.ndarray, largest: int, rate: float) -> float:
    """Return the log of the wealth after betting on these images. No group has more than `largest` of them.

    Without groups this is the mean over the hoped rates q of (q / rate)^errors ((1 - q) / (1 - rate))^(the rest).
    """
    outcomes = np.bincount(groups, rate - wrong) / largest
    with np.errstate(divide="ignore"):
        logs = np.log((1 + _stakes(rate)[:, None] * outcomes).clip(min=0)).sum(1)
    return float(logsumexp(logs) - math.log(len(HOPED)))


def _stakes(rate: float) -> np.ndarray:
    return (1 - HOPED) / (1 - rate)


def _passes(images: np.ndarray, errors: np.ndarray, largest: int, rate: float, confidence: float) -> np.ndarray:
    """Return whether these numbers of errors among these numbers of images would pass, each in a group of its own."""
    stakes = _stakes(rate)[:, None] / largest
    per_error = np.log((1 - stakes * (1 - rate)).clip(min=1e-300))
    logs = (images - errors) * np.log1p(stakes * rate) + errors * per_error
    return logsumexp(logs, 0) - math.log(len(HOPED)) >= -math.log(1 - confidence)


def images_needed(count: int, largest: int, rate: float, confidence: float, most: float = math.inf) -> list[int]:
    """Return the fewest images that pass with 0, 1, 2... errors, as far as `count` images and `most` entries go."""
    needed: list[int] = []
    images = np.arange(1, count + 1)
    margin = 1 if largest == 1 else 1.05  # one bet on a group wins a little less than a bet on each of its images
    while (passing := images[_passes(images / margin, np.array(len(needed)), largest, rate, confidence)]).size:
        needed.append(int(passing[0]))
        images = passing
        if len(needed) >= most:
            break
    return needed


def first_threshold(
    confidences: np.ndarray, groups: np.ndarray, looks: np.ndarray, rate: float, confidence: float
) -> float | None:
    """Return the threshold that is tested first, or None while the audit is too small for any. It needs no labels.

    It lies part of the way to where the model itself expects the rate, since among the few surest images a single
    mistake would end the test. `looks` says at which look each image joined the audit. The first look that was large
    enough fixes the threshold for good, because a new one at each look would be a new chance to pass by luck.
    """
    for look in np.unique(looks):
        levels = -np.sort(-confidences[looks <= look])
        sizes = images_needed(len(levels), _largest(groups[looks <= look]), rate, confidence)
        if sizes:
            expected = int(((1 - levels).cumsum() <= rate * np.arange(1, len(levels) + 1)).sum())
            size = max((size for size in sizes if size <= START * expected), default=sizes[0])
            return float(levels[size - 1])
    return None


def safe_threshold(
    confidences: np.ndarray, wrong: np.ndarray, groups: np.ndarray, first: float, rate: float, confidence: float
) -> float | None:
    """Return a confidence above which at most `rate` of the site's images are wrong, or None if there is none.

    Thresholds are tested from the `first` to ever laxer ones, until one fails, which spends the risk only once
    (Angelopoulos et al. 2021). Each further one lies where the test can bear one more mistake.
    """
    levels = -np.sort(-confidences)
    largest = _largest(groups)
    further = [levels[size - 1] for size in (*images_needed(len(levels), largest, rate, confidence), len(levels))]
    threshold = None
    for level in [first, *(level for level in further if level < first)]:
        accepted = confidences >= level
        if log_wealth(wrong[accepted], groups[accepted], largest, rate) < -math.log(1 - confidence):
            break
        threshold = float(level)
    return threshold


def finding_threshold(scores: np.ndarray, groups: np.ndarray, rate: float, confidence: float) -> float | None:
    """Return the highest score below which at most `rate` of one class's images lie, or None if there is none.

    `scores` are those of the class's labelled images alone, so it holds at any prevalence (Tong et al. 2018).
    """
    largest = _largest(groups)
    threshold = None
    for score in np.unique(scores):
        if log_wealth(scores < score, groups, largest, rate) < -math.log(1 - confidence):
            break
        threshold = float(score)
    return threshold


def labels_needed(
    confidences: np.ndarray, wrong: np.ndarray, groups: np.ndarray, first: float | None, rate: float, confidence: float
) -> int | None:
    """Return about how many labels in all might reach `rate`, if further groups were like these. None if none would."""
    accepted = confidences >= (first or 0)
    images = np.array([accepted.sum()])
    errors = np.array([wrong[accepted].sum()])
    if first is None:  # any threshold may yet be the first
        images = np.arange(1, len(wrong) + 1)[len(wrong) // 2 :]
        errors = wrong[np.argsort(-confidences, kind="stable")].cumsum()[images - 1]
    factor = 1.25
    while factor * len(wrong) <= MOST_LABELS:
        if _passes(factor * images, np.ceil(factor * errors), _largest(groups), rate, (1 + confidence) / 2).any():
            return 10 * math.ceil(factor * len(wrong) / 10)
        factor *= 1.25
    return None


def _largest(groups: np.ndarray) -> int:
    return int(np.bincount(groups).max(initial=1))
