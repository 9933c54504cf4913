"""Shape bias (Geirhos et al. 2019): of the decisions that follow one of two conflicting cues, the share for shape."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from scipy.stats import binomtest
from torch import Tensor

CONFIDENCE = 0.95
Interval = tuple[float, float]


def decide(logits: Tensor, members: Sequence[Sequence[int]]) -> Tensor:
    """For logits `(N, K)`, the category whose classes `members[i]` have the highest mean probability, `(N,)`.

    The softmax's denominator is common to all categories, and in logarithms nothing underflows.
    """
    means = [logits[:, list(classes)].double().logsumexp(1) - math.log(len(classes)) for classes in members]
    return torch.stack(means, dim=1).argmax(1)


def shape_share(shape: int, texture: int) -> float | None:
    """shape / (shape + texture), or None where neither cue was ever followed."""
    return shape / (shape + texture) if shape + texture else None


def wilson_interval(shape: int, texture: int) -> Interval | None:
    """Of the shape bias, for independent decisions."""
    if not shape + texture:
        return None
    low, high = binomtest(shape, shape + texture).proportion_ci(CONFIDENCE, method="wilson")
    return float(low), float(high)


def bootstrap_interval(shape: np.ndarray, texture: np.ndarray, resamples: int = 2000) -> Interval | None:
    """Of the shape bias, from counts `(N,)` for each image: one image's decisions are resampled together."""
    decided = shape + texture > 0
    if not decided.any():
        return None
    shape, total = shape[decided], (shape + texture)[decided]
    generator = np.random.default_rng(0)
    draws = (generator.integers(len(shape), size=len(shape)) for _ in range(resamples))
    shares = [shape[draw].sum() / total[draw].sum() for draw in draws]
    low, high = np.quantile(shares, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return float(low), float(high)
