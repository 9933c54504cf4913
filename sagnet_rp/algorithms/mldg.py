"""Meta-learning for domain generalization, MLDG (Li et al. 2018), in DomainBed's first-order form."""

from typing import ClassVar

import torch
from torch import Tensor

from sagnet_rp.algorithms.base import Algorithm, Batch, Network
from sagnet_rp.algorithms.penalties import checked
from sagnet_rp.settings.plugins import LogUniform


class MLDG(Algorithm):
    """A step on one source should help on another: R_i(w) + `weight` R_j(w - rate sign(grad R_i)), over pairs.

    Each source is paired with one other, which changes from step to step. The sign is a fresh Adam's first step.
    """

    search: ClassVar = {"weight": LogUniform(0.1, 10)}

    def __init__(self, weight: float = 1.0) -> None:
        super().__init__()
        self.weight = checked("weight", weight)

    def forward(self, batch: Batch, network: Network) -> dict[str, Tensor]:
        def risk(source: int, weights: list[Tensor] | None = None) -> Tensor:
            rows = batch.rows_of(source)
            logits = network(batch.images[rows], rows=rows, weights=weights).logits
            return batch.cross_entropy(logits, batch.labels[rows])

        own, inner, outer = network.parameters(), [], []
        for source in range(batch.sources):
            other = (source + 1 + batch.step % max(1, batch.sources - 1)) % batch.sources
            inner.append(risk(source))
            gradients = torch.autograd.grad(inner[-1], own, retain_graph=True, materialize_grads=True)
            moved = [w - batch.rate * g / (g.abs() + 1e-8) for w, g in zip(own, gradients, strict=True)]
            outer.append(risk(other, moved))
        return {"content": torch.stack(inner).mean(), "mldg": self.weight * torch.stack(outer).mean()}
