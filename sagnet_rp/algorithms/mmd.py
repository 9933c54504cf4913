"""Maximum mean discrepancy between the sources' features (Li et al. 2018)."""

import torch
from torch import Tensor

from sagnet_rp.algorithms.base import Batch, Network
from sagnet_rp.algorithms.penalties import FeatureAlignment


class MMD(FeatureAlignment):
    """Penalises the MMD of each pair of sources, under the sum of exp(-g distance²) for g = 0.001, 0.01, ... 1000."""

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
