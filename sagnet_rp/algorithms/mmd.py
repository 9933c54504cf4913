"""Maximum mean discrepancy between the sources' features (Li et al. 2018)."""

from typing import ClassVar

import torch
from torch import Tensor

from sagnet_rp.algorithms.base import Algorithm, Batch, Network
from sagnet_rp.algorithms.penalties import checked, note_single_source
from sagnet_rp.settings.ranges import LogUniform


class MMD(Algorithm):
    """Penalises the MMD of each pair of sources, under the sum of exp(-g distance²) for g = 0.001, 0.01, ... 1000."""

    search: ClassVar = {"weight": LogUniform(0.1, 10)}

    def __init__(self, sources: int, weight: float = 1.0) -> None:
        super().__init__()
        note_single_source(self, sources)
        self.weight = checked("weight", weight)

    def forward(self, batch: Batch, network: Network) -> dict[str, Tensor]:
        output, sources = network(batch.images), batch.sources
        centred = output.features - output.features.mean(0)  # the same distances, with less rounding
        products = centred @ centred.T
        lengths = products.diagonal()
        distances = (lengths[:, None] + lengths - 2 * products).clamp_min(0)
        kernel = torch.stack([(-(10.0**power) * distances).exp() for power in range(-3, 4)]).sum(0)
        means = kernel.unflatten(1, (sources, -1)).unflatten(0, (sources, -1)).mean((1, 3))  # (sources, sources)
        own = means.diagonal()
        penalty = (own[:, None] + own - 2 * means).sum() / max(sources * (sources - 1), 1)
        return {"content": batch.cross_entropy(output.logits), "mmd": self.weight * penalty}
