"""Tent (Wang et al. 2021): the norm layers learn to make the predictions for a target's images confident."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from sagnet_rp.adaptation.batch_norm import blend_statistics, shuffled
from sagnet_rp.datasets.splits import Split
from sagnet_rp.errors import UserError
from sagnet_rp.hardware import exact_float32
from sagnet_rp.models.classifier import Classifier
from sagnet_rp.runs.stage import Stage
from sagnet_rp.sagnet.adversary import NORM_LAYERS


@dataclass(frozen=True)
class Tent(Stage):
    """Takes one step of Adam on the entropy of each batch, and then keeps the target's batch-norm statistics.

    The paper scores each batch as it passes. A stored model cannot do that, so it is scored after the one pass.
    """

    parts = ("unlabelled",)

    rate: float = 1e-3
    batch_size: int = 64

    @exact_float32()
    def __call__(self, model: Classifier, split: Split) -> tuple[Classifier, dict[str, Any]]:
        layers = nn.ModuleList(layer for layer in model.modules() if isinstance(layer, NORM_LAYERS))
        parameters = list(layers.parameters())
        if not parameters:
            raise UserError(f"Tent moves the scales and shifts of norm layers, and {model.name} has none")
        model.encoder = None  # its cached features are those of the weights as they were
        model.eval().requires_grad_(False)
        layers.train().requires_grad_()

        samples = shuffled(split.unlabelled)
        optimizer = torch.optim.Adam(parameters, self.rate)
        entropies = []
        for images in model.batches(samples, self.batch_size):
            if len(images) > 1:  # one image has no batch statistics
                log_probabilities = model(images).log_softmax(1)
                entropy = -(log_probabilities.exp() * log_probabilities).sum(1).mean()
                entropy.backward()
                optimizer.step()
                optimizer.zero_grad()
                entropies.append(entropy.item())

        model.eval().requires_grad_()
        blend_statistics(model, dict.fromkeys(model.batch_norms(), 1.0), samples)
        return model, {"images": len(samples), "entropies": entropies}
