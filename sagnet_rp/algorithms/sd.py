"""Spectral decoupling (Pezeshki et al. 2021)."""

from typing import ClassVar

from torch import Tensor

from sagnet_rp.algorithms.base import Algorithm, Batch, Network
from sagnet_rp.algorithms.penalties import checked
from sagnet_rp.settings.plugins import LogUniform


class SD(Algorithm):
    """Penalises the squared logits, so that one easy cue cannot starve the others of gradient."""

    search: ClassVar = {"weight": LogUniform(1e-5, 1e-1)}

    def __init__(self, weight: float = 0.1) -> None:
        super().__init__()
        self.weight = checked("weight", weight)

    def forward(self, batch: Batch, network: Network) -> dict[str, Tensor]:
        logits = network(batch.images).logits
        return {"content": batch.cross_entropy(logits), "sd": self.weight * logits.square().mean()}
