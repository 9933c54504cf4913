"""Sharpness-aware gradient matching, SAGM (Wang et al. 2023)."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from sagnet_rp.algorithms.base import Algorithm, Batch, Network
from sagnet_rp.algorithms.penalties import checked
from sagnet_rp.settings.plugins import Choice


class SAGM(Algorithm):
    """The mean of R(w) and R(w + `rho` g / |g| - `alpha` g). g is R's gradient at w, and is not differentiated."""

    search: ClassVar = {"alpha": Choice(0.001, 0.0005)}

    def __init__(self, rho: float = 0.05, alpha: float = 0.001) -> None:
        super().__init__()
        self.rho, self.alpha = checked("rho", rho), checked("alpha", alpha)

    def forward(self, batch: Batch, network: Network) -> dict[str, Tensor]:
        risk, own = batch.cross_entropy(network(batch.images).logits), network.parameters()
        gradients = torch.autograd.grad(risk, own, retain_graph=True, materialize_grads=True)
        factor = self.rho / (nn.utils.get_total_norm(gradients) + 1e-12) - self.alpha
        moved = [w + factor * g for w, g in zip(own, gradients, strict=True)]
        uphill = batch.cross_entropy(network(batch.images, weights=moved).logits)
        return {"content": risk, "sagm": (uphill - risk) / 2}
