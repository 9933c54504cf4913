"""Gradient matching, Fish (Shi et al. 2022)."""

from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor, nn

from sagnet_rp.algorithms.base import Algorithm, Batch, Network
from sagnet_rp.algorithms.penalties import checked
from sagnet_rp.settings.plugins import Choice


class Fish(Algorithm):
    """The optimizer takes a step on each source in turn, and the weights then keep the share `step_size` of the way."""

    search: ClassVar = {"step_size": Choice(0.05, 0.1, 0.5)}
    takes_inner_steps = True

    def __init__(self, step_size: float = 0.5) -> None:
        super().__init__()
        self.step_size = checked("step_size", step_size)
        self.start: list[Tensor] = []

    def forward(self, batch: Batch, network: Network) -> dict[str, Tensor]:
        self.start = [parameter.detach().clone() for parameter in network.parameters()]

        def risk(source: int) -> Tensor:
            rows = batch.rows_of(source)
            return batch.cross_entropy(network(batch.images[rows], rows=rows).logits, batch.labels[rows])

        for source in range(batch.sources - 1):
            network.step(risk(source))
        return {"content": risk(batch.sources - 1)}  # the run's own step is the last source's

    def after_step(self, parameters: Sequence[nn.Parameter], step: int) -> None:
        torch._foreach_lerp_(list(parameters), self.start, 1 - self.step_size)
