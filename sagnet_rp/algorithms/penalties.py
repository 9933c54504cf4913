"""What the shipped algorithms share: checks of their arguments, a penalty's warm-up, and distances between sources."""

import math
from typing import ClassVar

from torch import Tensor

from sagnet_rp.algorithms.base import Algorithm
from sagnet_rp.files.progress import notice
from sagnet_rp.settings.plugins import LogUniform


def checked(name: str, value: float, below: float = math.inf) -> float:
    """An argument that is a number from 0 up to, but without, `below`."""
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < below:
        bound = "" if below == math.inf else f" and below {below}"
        raise ValueError(f"{name} must be a number of at least 0{bound}, not {value!r}")
    return float(value)


def note_single_source(algorithm: Algorithm, sources: int) -> None:
    if sources == 1:
        notice(f"{type(algorithm).__name__} compares sources, and this run has one: it trains as ERM does.")


def mean_over_pairs(values: Tensor) -> Tensor:
    """The mean squared difference between two sources' `values[source]`, which is twice their unbiased variance."""
    return 2 * (values - values.mean(0)).square().sum(0).mean() / max(len(values) - 1, 1)


class FeatureAlignment(Algorithm):
    """A penalty, of this `weight`, on how far the sources' features lie apart."""

    search: ClassVar = {"weight": LogUniform(0.1, 10)}
    version = 2

    def __init__(self, sources: int, weight: float = 1.0) -> None:
        super().__init__()
        note_single_source(self, sources)
        self.weight = checked("weight", weight)


class DelayedPenalty(Algorithm):
    """The penalty has the weight `early` for the first `warmup` of the run. Then Adam starts afresh, at `weight`."""

    def __init__(self, weight: float, warmup: float, early: float) -> None:
        super().__init__()
        self.weight, self.warmup, self.early = checked("weight", weight), checked("warmup", warmup, 2), early

    def weight_at(self, step: int, steps: int) -> float:
        return self.weight if step >= round(self.warmup * steps) else self.early

    def restarts_optimizer(self, step: int, steps: int) -> bool:
        return 0 < step == round(self.warmup * steps)
