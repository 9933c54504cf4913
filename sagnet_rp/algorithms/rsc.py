"""Representation self-challenging (Huang et al. 2020), on the pooled features."""

from typing import ClassVar

import torch
from torch import Tensor

from sagnet_rp.algorithms.base import Algorithm, Batch, Network
from sagnet_rp.algorithms.penalties import checked
from sagnet_rp.settings.plugins import Uniform


class RSC(Algorithm):
    """Mutes the share `features` that the true logit leans on most, in the share `images` that this hurts most."""

    search: ClassVar = {"features": Uniform(0, 0.5), "images": Uniform(0, 0.5)}
    version = 2

    def __init__(self, features: float = 1 / 3, images: float = 1 / 3) -> None:
        super().__init__()
        self.features, self.images = checked("features", features, 1), checked("images", images, 1)

    def forward(self, batch: Batch, network: Network) -> dict[str, Tensor]:
        features = network(batch.images).features
        with torch.no_grad():
            gradients = network.classifier.weight.flatten(1)[batch.labels]  # of the true logit, in the features
            kept = gradients < gradients.quantile(1 - self.features, dim=1, keepdim=True)
            whole, muted = (network.classify(given).softmax(1) for given in (features, features * kept))
            harm = (whole - muted).gather(1, batch.labels[:, None])
            spared = harm < harm.quantile(1 - self.images)
        return {"content": batch.cross_entropy(network.classify(features * (kept | spared)))}
