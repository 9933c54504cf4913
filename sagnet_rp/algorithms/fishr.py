"""Fishr (Rame et al. 2022)."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from sagnet_rp.algorithms.base import Batch, Network
from sagnet_rp.algorithms.penalties import DelayedPenalty, checked
from sagnet_rp.settings.plugins import LogUniform, Uniform


class Fishr(DelayedPenalty):
    """Penalises the differences between the sources' variances of the classifier's per-image gradients.

    The variances are smoothed by `ema`, and divided by 1 - `ema` so that their gradient does not depend on it.
    """

    search: ClassVar = {"weight": LogUniform(10, 1e4), "ema": Uniform(0.9, 0.99), "warmup": Uniform(0, 1)}
    version = 2
    history: Tensor
    compares_domains = True

    def __init__(
        self, sources: int, classes: int, channels: int, weight: float = 1000.0, warmup: float = 0.3, ema: float = 0.95
    ) -> None:
        super().__init__(weight, warmup, early=0.0)
        self.ema = checked("ema", ema, 1)
        self.register_buffer("history", torch.zeros(sources, classes, channels + 1))

    def forward(self, batch: Batch, network: Network) -> dict[str, Tensor]:
        logits, features, _ = network(batch.images)
        # An image's gradient is the outer product of its error and its input, whose last entry meets the bias.
        errors = batch.by_source(logits.softmax(1) - torch.zeros_like(logits).scatter(1, batch.labels[:, None], 1))
        inputs = batch.by_source(nn.functional.pad(features, (0, 1), value=1))
        count = errors.shape[1]
        variances = errors.square().mT @ inputs.square() / count - (errors.mT @ inputs / count).square()
        smoothed = self.ema * self.history + (1 - self.ema) * variances
        self.history.copy_(smoothed.detach())
        penalty = ((smoothed - smoothed.mean(0)) / (1 - self.ema)).square().mean()
        return {"content": batch.cross_entropy(logits), "fishr": self.weight_at(batch.step, batch.steps) * penalty}
