"""Domain-adversarial training (Ganin et al. 2016), and its two conditional forms (Li et al. 2018; Long et al. 2018)."""

import math
from itertools import pairwise
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from sagnet_rp.algorithms.base import Algorithm, Batch, Network
from sagnet_rp.algorithms.penalties import checked, reversed_gradient, with_target
from sagnet_rp.settings.plugins import Choice, LogUniform

LARGEST_PRODUCT, PROJECTED = 32_768, 1024


class DANN(Algorithm):
    """An MLP learns to tell the domains apart by their features, which get its gradient times -`weight`.

    A target's images are one more domain. The weight then rises from 0 as 2 / (1 + exp(-10 t)) - 1 over the run.
    """

    search: ClassVar = {
        "weight": LogUniform(0.01, 100),
        "width": LogUniform(64, 1024, whole=True),
        "depth": Choice(3, 4, 5),
        "dropout": Choice(0, 0.1, 0.5),
    }
    version = 2
    compares_domains = True
    uses_target = True

    def __init__(
        self, domains: int, channels: int, weight: float = 1.0, width: int = 256, depth: int = 3, dropout: float = 0.0
    ) -> None:
        super().__init__()
        if not all(isinstance(size, int) and size > 0 for size in (width, depth)):
            raise ValueError(f"width and depth must be whole numbers above 0, not {width!r} and {depth!r}")
        self.weight = checked("weight", weight)
        sizes = [channels, *[width] * (depth - 1), domains]
        self.discriminator = nn.Sequential(nn.Linear(channels, sizes[1]))
        for inputs, outputs in pairwise(sizes[1:]):
            if checked("dropout", dropout, 1):
                self.discriminator.append(nn.Dropout(dropout))
            self.discriminator.extend([nn.ReLU(), nn.Linear(inputs, outputs)])

    def forward(self, batch: Batch, network: Network) -> dict[str, Tensor]:
        output = network(batch.images)
        both, domains, count = with_target(batch, network, output)
        ramp = 2 / (1 + math.exp(-10 * batch.step / batch.steps)) - 1 if batch.target else 1
        inputs = self.discriminator_input(reversed_gradient(both.features, ramp * self.weight), both.logits)
        losses = cross_entropy(self.discriminator(inputs), domains, reduction="none")
        return {"content": batch.cross_entropy(output.logits), "domain": _mean_over_sets(losses, domains, count)}

    def discriminator_input(self, features: Tensor, logits: Tensor) -> Tensor:
        return features


class CDAN(DANN):
    """The MLP gets the outer product of the features and the predicted probabilities, which are not differentiated.

    Where that has more than 32,768 entries, it gets the product of a fixed random projection of each instead.
    """

    version = 1

    def __init__(
        self,
        domains: int,
        channels: int,
        classes: int,
        weight: float = 1.0,
        width: int = 256,
        depth: int = 3,
        dropout: float = 0.0,
    ) -> None:
        is_projected = channels * classes > LARGEST_PRODUCT
        super().__init__(domains, PROJECTED if is_projected else channels * classes, weight, width, depth, dropout)
        self.register_buffer("projection", torch.randn(channels + classes, PROJECTED) if is_projected else None)

    def discriminator_input(self, features: Tensor, logits: Tensor) -> Tensor:
        probabilities = logits.detach().softmax(1)
        if self.projection is None:
            return (features[:, :, None] * probabilities[:, None]).flatten(1)
        of_features, of_classes = self.get_buffer("projection").split([features.shape[1], logits.shape[1]])
        return (features @ of_features) * (probabilities @ of_classes) / math.sqrt(PROJECTED)


class CDANN(DANN):
    """The MLP gets the features plus an embedding of the true class, and every class counts the same in its loss."""

    uses_target = False

    def __init__(
        self,
        sources: int,
        channels: int,
        classes: int,
        weight: float = 1.0,
        width: int = 256,
        depth: int = 3,
        dropout: float = 0.0,
    ) -> None:
        super().__init__(sources, channels, weight, width, depth, dropout)
        self.embedding = nn.Embedding(classes, channels)

    def forward(self, batch: Batch, network: Network) -> dict[str, Tensor]:
        logits, features, _ = network(batch.images)
        inputs = reversed_gradient(features, self.weight) + self.embedding.weight[batch.labels]
        losses = cross_entropy(self.discriminator(inputs), batch.domains, reduction="none")
        domain = _mean_over_sets(losses, batch.labels, self.embedding.num_embeddings)
        return {"content": batch.cross_entropy(logits), "domain": domain}


def _mean_over_sets(losses: Tensor, sets: Tensor, count: int) -> Tensor:
    """Return the mean in which each of `count` domains or classes has the same weight, whatever its size."""
    sizes = (sets[:, None] == sets).sum(1)
    return (losses / sizes).sum() / count
