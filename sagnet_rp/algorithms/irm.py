"""Invariant risk minimisation, IRMv1 (Arjovsky et al. 2019)."""

from typing import ClassVar

from torch import Tensor

from sagnet_rp.algorithms.base import Batch, Network
from sagnet_rp.algorithms.penalties import DelayedPenalty
from sagnet_rp.errors import UserError
from sagnet_rp.settings.plugins import LogUniform


class IRM(DelayedPenalty):
    """Penalises the squared slope of each source's risk in a factor on the logits.

    The slopes of the even and of the odd images are multiplied, which estimates the square without bias.
    """

    search: ClassVar = {"weight": LogUniform(1e-1, 1e5), "warmup": LogUniform(2e-4, 2)}

    def __init__(self, weight: float = 100.0, warmup: float = 0.1) -> None:
        super().__init__(weight, warmup, early=1.0)

    def forward(self, batch: Batch, network: Network) -> dict[str, Tensor]:
        if len(batch.labels) < 2 * batch.sources:
            raise UserError("data.per_domain: IRM needs at least 2 images of each source in a batch")
        logits = network(batch.images).logits
        # d/ds CE(s logits) at s = 1
        slopes = batch.by_source((logits.softmax(1) * logits).sum(1) - logits.gather(1, batch.labels[:, None])[:, 0])
        penalty = (slopes[:, ::2].mean(1) * slopes[:, 1::2].mean(1)).mean()
        return {"content": batch.cross_entropy(logits), "irm": self.weight_at(batch.step, batch.steps) * penalty}
