"""Mixup (Zhang et al. 2018) between sources (Yan et al. 2020)."""

from typing import ClassVar

import torch
from torch import Tensor

from sagnet_rp.algorithms.base import Algorithm, Batch, Network
from sagnet_rp.algorithms.penalties import checked
from sagnet_rp.settings.plugins import LogUniform


class Mixup(Algorithm):
    """The sources stand in a random ring, and each is blended with the next by one weight from Beta(alpha, alpha).

    A single source is blended with itself, in another order.
    """

    search: ClassVar = {"alpha": LogUniform(0.1, 10)}

    def __init__(self, classes: int, alpha: float = 0.2) -> None:
        super().__init__()
        if not checked("alpha", alpha):
            raise ValueError("alpha must be above 0")
        self.classes, self.weights = classes, torch.distributions.Beta(float(alpha), float(alpha))

    def forward(self, batch: Batch, network: Network) -> dict[str, Tensor]:
        images, share = batch.images, len(batch.images) // batch.sources
        ring = torch.randperm(batch.sources)
        following = ring.roll(-1)[ring.argsort()]
        partners = (share * following[:, None] + torch.randperm(share)).flatten().to(images.device, non_blocking=True)
        own = self.weights.sample((batch.sources,)).repeat_interleave(share).to(images, non_blocking=True)
        targets = images.new_zeros(len(images), self.classes).scatter(1, batch.labels[:, None], 1)
        targets = targets[partners].lerp(targets, own[:, None])
        blends = images[partners].lerp(images, own.view(-1, *[1] * (images.ndim - 1)))
        logits = network(blends, labels=targets).logits
        return {"content": batch.cross_entropy(logits, targets)}
