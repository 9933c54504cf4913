"""Risk extrapolation by the variance, V-REx (Krueger et al. 2021)."""

from typing import ClassVar

from torch import Tensor

from sagnet_rp.algorithms.base import Batch, Network
from sagnet_rp.algorithms.penalties import DelayedPenalty
from sagnet_rp.settings.plugins import LogUniform


class VREx(DelayedPenalty):
    """Penalises the variance of the sources' risks."""

    search: ClassVar = {"weight": LogUniform(1e-1, 1e5), "warmup": LogUniform(2e-4, 2)}
    compares_domains = True

    def __init__(self, weight: float = 10.0, warmup: float = 0.1) -> None:
        super().__init__(weight, warmup, early=1.0)

    def forward(self, batch: Batch, network: Network) -> dict[str, Tensor]:
        risks = batch.risks(network(batch.images).logits)
        return {"content": risks.mean(), "vrex": self.weight_at(batch.step, batch.steps) * risks.var(correction=0)}
