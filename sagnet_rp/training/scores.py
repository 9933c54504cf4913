"""Scores from confusion matrices, whose rows are true classes and whose columns are predictions."""

from collections.abc import Mapping
from statistics import fmean

import torch
from torch import Tensor
from torchmetrics.functional.classification import multiclass_confusion_matrix


def confusion_matrix(predictions: Tensor, labels: Tensor, classes: int) -> Tensor:
    if not len(labels):
        return torch.zeros(classes, classes, dtype=torch.long, device=labels.device)
    return multiclass_confusion_matrix(predictions, labels, classes, validate_args=False)


def class_accuracies(confusion: Tensor) -> list[float | None]:
    """None for a class without images."""
    pairs = zip(confusion.diag().tolist(), confusion.sum(1).tolist(), strict=True)
    return [right / total if total else None for right, total in pairs]


def domain_scores(confusion: Tensor) -> dict[str, float]:
    """As in scikit-learn, balanced accuracy is over the classes present, and macro-F1 over those predicted too."""
    right, mentions = confusion.diag().double(), confusion.sum(0) + confusion.sum(1)
    return {
        "accuracy": float(right.sum() / confusion.sum()),
        "balanced_accuracy": fmean(share for share in class_accuracies(confusion) if share is not None),
        "macro_f1": float((2 * right / mentions)[mentions > 0].mean()),
    }


def summary_scores(confusions: Mapping[str, Tensor]) -> dict[str, float]:
    """Each score's mean over the domains, which count equally, and the worst domain's accuracy."""
    scores = [domain_scores(confusion) for confusion in confusions.values()]
    means = {name: fmean(score[name] for score in scores) for name in scores[0]}
    return means | {"worst_domain": min(score["accuracy"] for score in scores)}
