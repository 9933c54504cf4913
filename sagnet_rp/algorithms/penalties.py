"""What the shipped algorithms share: checks of their arguments, a penalty's warm-up, and distances between sources."""

import math
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import pad

from sagnet_rp.algorithms.base import Algorithm, Batch, Network, Output
from sagnet_rp.settings.plugins import LogUniform


def checked(name: str, value: float, below: float = math.inf) -> float:
    """An argument that is a number from 0 up to, but without, `below`."""
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < below:
        bound = "" if below == math.inf else f" and below {below}"
        raise ValueError(f"{name} must be a number of at least 0{bound}, not {value!r}")
    return float(value)


def reversed_gradient(values: Tensor, weight: float) -> Tensor:
    """Return the same values, through which the gradient flows back times -`weight`."""
    return values.detach() - weight * (values - values.detach())


def with_target(batch: Batch, network: Network, output: Output) -> tuple[Output, Tensor, int]:
    """Return the sources' output joined with the target's, if there is one, each row's domain, and their number."""
    if batch.target is None:
        return output, batch.domains, batch.sources
    target = network.of_target()
    both = Output(torch.cat([output.logits, target.logits]), torch.cat([output.features, target.features]), {})
    return both, pad(batch.domains, (0, len(target.logits)), value=batch.sources), batch.sources + 1


def mean_over_pairs(values: Tensor) -> Tensor:
    """The mean squared difference between two sources' `values[source]`, which is twice their unbiased variance."""
    return 2 * (values - values.mean(0)).square().sum(0).mean() / max(len(values) - 1, 1)


class FeatureAlignment(Algorithm):
    """A penalty of this `weight` on how far the domains' features lie apart. A target counts as one more domain."""

    search: ClassVar = {"weight": LogUniform(0.1, 10)}
    version = 2
    compares_domains = True
    uses_target = True

    def __init__(self, weight: float = 1.0) -> None:
        super().__init__()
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
