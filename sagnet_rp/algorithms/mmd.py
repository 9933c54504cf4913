"""Maximum mean discrepancy between the domains' features (Li et al. 2018)."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from sagnet_rp.algorithms.base import Batch, Network
from sagnet_rp.algorithms.penalties import FeatureAlignment, with_target


class MMD(FeatureAlignment):
    """Penalises the MMD of each pair of domains, under the sum of exp(-g distance²) for g = 0.001, 0.01, ... 1000."""

    def forward(self, batch: Batch, network: Network) -> dict[str, Tensor]:
        output = network(batch.images)
        both, domains, count = with_target(batch, network, output)
        centred = both.features - both.features.mean(0)  # the same distances, with less rounding
        products = centred @ centred.T
        lengths = products.diagonal()
        distances = (lengths[:, None] + lengths - 2 * products).clamp_min(0)
        kernel = torch.stack([(-(10.0**power) * distances).exp() for power in range(-3, 4)]).sum(0)

        members = torch.arange(count, device=domains.device)[:, None] == domains
        averaging = normalize(members.to(kernel.dtype), p=1)
        means = averaging @ kernel @ averaging.T  # (domains, domains)
        own = means.diagonal()
        penalty = (own[:, None] + own - 2 * means).sum() / max(count * (count - 1), 1)
        return {"content": batch.cross_entropy(output.logits), "mmd": self.weight * penalty}
