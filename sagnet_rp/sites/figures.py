"""What a clinic or a factory asks of each class: sensitivity, specificity, AUC and predictive values."""

import math

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor

from sagnet_rp.evaluation.intervals import Interval, auc_interval, effective_count, share_interval
from sagnet_rp.evaluation.metrics import auc, log_odds


class Share(BaseModel):
    """How many of some images are right."""

    right: int
    images: int
    accuracy: float
    interval: Interval

    @classmethod
    def of(cls, right: np.ndarray, groups: np.ndarray, confidence: float) -> "Share":
        interval = share_interval(right, groups, confidence)
        return cls(right=int(right.sum()), images=len(right), accuracy=float(right.mean()), interval=interval)


class Estimate(BaseModel):
    value: float
    interval: Interval


class ClassFigures(BaseModel):
    """One class against the rest. A figure is None where the labels lack what it needs."""

    sensitivity: Share | None = None
    specificity: Share | None = None
    auc: Estimate | None = None
    positive_predictive_value: Estimate | None = None
    """The share of the images that are given this class and have it, at the stated shares of the classes."""
    negative_predictive_value: Estimate | None = None


def class_figures(
    logits: Tensor, labels: np.ndarray, groups: np.ndarray, number: int, confidence: float, shares: np.ndarray | None
) -> ClassFigures:
    """Return the figures of the class with this number, from images that all have a label."""
    has_it = labels == number
    is_given = logits.argmax(1).numpy() == number
    figures = ClassFigures()
    if has_it.any():
        figures.sensitivity = Share.of(is_given[has_it], groups[has_it], confidence)
    if not has_it.all():
        figures.specificity = Share.of(~is_given[~has_it], groups[~has_it], confidence)
    area = auc(log_odds(logits, number), torch.from_numpy(has_it))
    if area is None:
        return figures

    sizes = effective_count(groups[has_it]), effective_count(groups[~has_it])
    figures.auc = Estimate(value=area, interval=auc_interval(area, *sizes, confidence))
    counts = np.bincount(labels, minlength=logits.shape[1])
    if shares is not None and 0 < shares[number] < 1 and counts[shares > 0].all():
        weights = (shares / counts.clip(min=1))[labels]
        each = math.sqrt(confidence)  # for two independent intervals that must both hold
        found = _rate(is_given[has_it], groups[has_it], weights[has_it], each)
        cleared = _rate(~is_given[~has_it], groups[~has_it], weights[~has_it], each)
        figures.positive_predictive_value = _predictive_value(shares[number], found, cleared)
        figures.negative_predictive_value = _predictive_value(1 - shares[number], cleared, found)
    return figures


def _rate(hits: np.ndarray, groups: np.ndarray, weights: np.ndarray, confidence: float) -> np.ndarray:
    """Return the weighted share of hits, and the two ends of its interval."""
    return np.array([np.average(hits, weights=weights), *share_interval(hits, groups, confidence, weights)])


def _predictive_value(prevalence: float, own_rate: np.ndarray, other_rate: np.ndarray) -> Estimate | None:
    """Return the share of an answer that is right, by Bayes' rule. None for an answer that is never given."""
    right = prevalence * own_rate
    wrong = (1 - prevalence) * (1 - other_rate)
    if not right[0] + wrong[0]:
        return None
    value, low, high = (right / (right + wrong).clip(min=1e-300)).tolist()
    return Estimate(value=value, interval=(low, high))
