"""Domain-adversarial training (Ganin et al. 2016), and its class-conditional form (Li et al. 2018)."""

from itertools import pairwise
from typing import ClassVar

from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from sagnet_rp.algorithms.base import Algorithm, Batch, Network
from sagnet_rp.algorithms.penalties import checked, note_single_source
from sagnet_rp.settings.plugins import Choice, LogUniform


class DANN(Algorithm):
    """An MLP learns to tell the sources apart by their features, which get its gradient times -`weight`."""

    search: ClassVar = {
        "weight": LogUniform(0.01, 100),
        "width": LogUniform(64, 1024, whole=True),
        "depth": Choice(3, 4, 5),
        "dropout": Choice(0, 0.1, 0.5),
    }
    version = 2

    def __init__(
        self, sources: int, channels: int, weight: float = 1.0, width: int = 256, depth: int = 3, dropout: float = 0.0
    ) -> None:
        super().__init__()
        note_single_source(self, sources)
        if not all(isinstance(size, int) and size > 0 for size in (width, depth)):
            raise ValueError(f"width and depth must be whole numbers above 0, not {width!r} and {depth!r}")
        self.weight = checked("weight", weight)
        sizes = [channels, *[width] * (depth - 1), sources]
        self.discriminator = nn.Sequential(nn.Linear(channels, sizes[1]))
        for inputs, outputs in pairwise(sizes[1:]):
            if checked("dropout", dropout, 1):
                self.discriminator.append(nn.Dropout(dropout))
            self.discriminator.extend([nn.ReLU(), nn.Linear(inputs, outputs)])

    def forward(self, batch: Batch, network: Network) -> dict[str, Tensor]:
        logits, features, _ = network(batch.images)
        reversed_ = features.detach() - self.weight * (features - features.detach())
        return {"content": batch.cross_entropy(logits), "domain": self.domain_loss(reversed_, batch)}

    def domain_loss(self, features: Tensor, batch: Batch) -> Tensor:
        return cross_entropy(self.discriminator(features), batch.domains)


class CDANN(DANN):
    """The MLP gets the features plus an embedding of the class, and every class counts the same in its loss."""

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

    def domain_loss(self, features: Tensor, batch: Batch) -> Tensor:
        logits = self.discriminator(features + self.embedding.weight[batch.labels])
        of_same_class = (batch.labels[:, None] == batch.labels).sum(1)
        losses = cross_entropy(logits, batch.domains, reduction="none")
        return (losses / of_same_class).sum() / self.embedding.num_embeddings
