"""Deep CORAL (Sun and Saenko 2016)."""

from torch import Tensor

from sagnet_rp.algorithms.base import Batch, Network
from sagnet_rp.algorithms.penalties import FeatureAlignment, mean_over_pairs


class CORAL(FeatureAlignment):
    """Penalises the differences between the sources' feature means, and between their covariances."""

    def forward(self, batch: Batch, network: Network) -> dict[str, Tensor]:
        output = network(batch.images)
        features = batch.by_source(output.features)
        means = features.mean(1, keepdim=True)
        centred = features - means
        covariances = centred.mT @ centred / max(centred.shape[1] - 1, 1)
        penalty = mean_over_pairs(means) + mean_over_pairs(covariances)
        return {"content": batch.cross_entropy(output.logits), "coral": self.weight * penalty}
