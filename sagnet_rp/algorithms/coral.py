"""Deep CORAL (Sun and Saenko 2016)."""

import torch
from torch import Tensor

from sagnet_rp.algorithms.base import Batch, Network
from sagnet_rp.algorithms.penalties import FeatureAlignment, mean_over_pairs


class CORAL(FeatureAlignment):
    """Penalises the differences between the domains' feature means, and between their covariances."""

    def forward(self, batch: Batch, network: Network) -> dict[str, Tensor]:
        output = network(batch.images)
        means, covariances = _moments(batch.by_source(output.features))
        if batch.target:
            target_mean, target_covariance = _moments(network.of_target().features[None])
            means, covariances = torch.cat([means, target_mean]), torch.cat([covariances, target_covariance])
        penalty = mean_over_pairs(means) + mean_over_pairs(covariances)
        return {"content": batch.cross_entropy(output.logits), "coral": self.weight * penalty}


def _moments(features: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean and the unbiased covariance of each domain's features `(domains, B, D)`."""
    means = features.mean(1, keepdim=True)
    centred = features - means
    return means, centred.mT @ centred / max(centred.shape[1] - 1, 1)
