"""Minimax entropy, MME (Saito et al. 2019), for a target with a few labels."""

from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import linear, normalize

from sagnet_rp.algorithms.base import Algorithm, Batch, Network
from sagnet_rp.algorithms.penalties import checked, reversed_gradient
from sagnet_rp.settings.plugins import LogUniform


class MME(Algorithm):
    """The classifier maximises the entropy on the target's unlabelled images, and the features minimise it.

    The classifier sees features of length 1, and has no bias. So the saved linear layer gives the same labels.
    """

    search: ClassVar = {"weight": LogUniform(0.01, 1)}
    uses_target = True
    needs_target = True
    learns_target_labels = True

    def __init__(self, weight: float = 0.1, temperature: float = 0.05) -> None:
        super().__init__()
        self.weight = checked("weight", weight)
        self.temperature = max(checked("temperature", temperature), 1e-6)

    def forward(self, batch: Batch, network: Network) -> dict[str, Tensor]:
        assert batch.target
        with torch.no_grad():
            network.classifier.bias.zero_()

        def classify(features: Tensor) -> Tensor:
            return linear(normalize(features), network.classifier.weight.flatten(1)) / self.temperature

        output = network(batch.images)
        features, labels = output.features, batch.labels
        if batch.target.labels is not None:
            features = torch.cat([features, network.of_target(labelled=True).features])
            labels = torch.cat([labels, batch.target.labels])
        risk = batch.cross_entropy(classify(features), labels) + 0 * output.logits.sum()  # DDP waits for the bias too

        log_probabilities = classify(reversed_gradient(network.of_target().features, 1.0)).log_softmax(1)
        entropy = -(log_probabilities.exp() * log_probabilities).sum(1).mean()
        return {"content": risk, "mme": -self.weight * entropy}
