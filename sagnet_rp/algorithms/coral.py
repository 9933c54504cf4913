"""Deep CORAL (Sun and Saenko 2016)."""

from typing import ClassVar

from torch import Tensor

from sagnet_rp.algorithms.base import Algorithm, Batch, Network
from sagnet_rp.algorithms.penalties import checked, mean_over_pairs, note_single_source
from sagnet_rp.settings.ranges import LogUniform


class CORAL(Algorithm):
    """Penalises the differences between the sources' feature means, and between their covariances."""

    search: ClassVar = {"weight": LogUniform(0.1, 10)}

    def __init__(self, sources: int, weight: float = 1.0) -> None:
        super().__init__()
        note_single_source(self, sources)
        self.weight = checked("weight", weight)

    def forward(self, batch: Batch, network: Network) -> dict[str, Tensor]:
        output = network(batch.images)
        features = batch.by_source(output.features)
        means = features.mean(1, keepdim=True)
        centred = features - means
        covariances = centred.mT @ centred / max(centred.shape[1] - 1, 1)
        penalty = mean_over_pairs(means) + mean_over_pairs(covariances)
        return {"content": batch.cross_entropy(output.logits), "coral": self.weight * penalty}
