"""Scores of a model's answers. Most follow from a `tally`, whose size grows only with the number of classes."""

from collections.abc import Mapping
from statistics import fmean

import torch
from torch import Tensor

ABOVE_CHANCE = 0.15  # of the way from chance to a perfect score
BINS = 15


def tally(predictions: Tensor, labels: Tensor, classes: int, weights: Tensor | None = None) -> Tensor:
    """Return `(3, classes)`: the images of each class that are right, that have it as label, and that are given it."""
    is_right = predictions == labels
    right = labels[is_right].bincount(None if weights is None else weights[is_right], classes)
    return torch.stack([right, labels.bincount(weights, classes), predictions.bincount(weights, classes)])


def class_accuracies(counts: Tensor) -> list[float | None]:
    """Return each class's accuracy, which is None for a class without images."""
    return [right / total if total else None for right, total, _ in counts.T.tolist()]


def domain_scores(counts: Tensor) -> dict[str, float]:
    """Return the scores of one tally.

    As in scikit-learn, balanced accuracy is over the classes present, and macro-F1 over those predicted too.
    """
    right, true, predicted = counts.double()
    return {
        "accuracy": float(right.sum() / true.sum()),
        "balanced_accuracy": float((right / true)[true > 0].mean()),
        "macro_f1": float((2 * right / (true + predicted))[true + predicted > 0].mean()),
    }


def summary_scores(tallies: Mapping[str, Tensor]) -> dict[str, float]:
    """Return each score's mean over the domains, which count equally, and the worst domain's accuracy."""
    scores = [domain_scores(counts) for counts in tallies.values()]
    means = {name: fmean(score[name] for score in scores) for name in scores[0]}
    return means | {"worst_domain": min(score["accuracy"] for score in scores)}


def is_near_chance(balanced_accuracy: float, chance: float) -> bool:
    return balanced_accuracy < chance + ABOVE_CHANCE * (1 - chance)


def auc(scores: Tensor, is_positive: Tensor) -> float | None:
    """Return the chance that a positive image outscores a negative one, with ties as half. None if a side is empty."""
    positives = scores[is_positive].contiguous()
    negatives = scores[~is_positive].sort().values
    if not len(positives) or not len(negatives):
        return None
    below = torch.searchsorted(negatives, positives) + torch.searchsorted(negatives, positives, right=True)
    return float(below.double().mean() / (2 * len(negatives)))


def log_odds(logits: Tensor, number: int) -> Tensor:
    """Return the log odds of one class against the rest, which keep apart the probabilities that round to 1."""
    logits = logits.double()
    return logits[:, number] - torch.cat([logits[:, :number], logits[:, number + 1 :]], 1).logsumexp(1)


def mean_auc(logits: Tensor, labels: Tensor) -> float | None:
    """Return the mean, over the classes present, of each one's AUC against the rest. None for a single class."""
    log_probabilities = logits.double().log_softmax(1)
    areas = [auc(log_probabilities[:, number], labels == number) for number in labels.unique().tolist()]
    return fmean(area for area in areas if area is not None) if len(areas) > 1 else None


def calibration_error(confidence: Tensor, right: Tensor) -> float:
    """Return the mean gap between confidence and accuracy, over equal bins of confidence (Guo et al. 2017)."""
    bins = (confidence * BINS).long().clamp(max=BINS - 1)
    gaps = bins.bincount(confidence.double() - right.double(), minlength=BINS)
    return float(gaps.abs().sum() / len(confidence))
