"""The network that an algorithm trains on frozen features."""

import math

import torch
from torch import Tensor, nn

from sagnet_rp.models.backbones import linear_from


class FeatureHead(nn.Module):
    """A linear adapter and a classifier, with the part of timm's interface that training uses.

    The adapter starts as the identity, and gives losses on features, such as CORAL's, something to move.
    Inputs of length about 1 come as `(B, E, 1, 1)`, like images, and are scaled to entries of about 1.
    """

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.gain = math.sqrt(weight.shape[1])
        self.adapter = linear_from({"weight": torch.eye(weight.shape[1])})
        self.classifier = linear_from({"weight": weight / self.gain, "bias": bias.clone()})

    def forward(self, inputs: Tensor) -> Tensor:
        return self.classifier(self.adapter(self.gain * inputs.flatten(1)))

    def get_classifier(self) -> nn.Linear:
        return self.classifier

    def product(self) -> tuple[Tensor, Tensor]:
        """The weight and the bias of the one layer that this amounts to."""
        return self.gain * self.classifier.weight @ self.adapter.weight, self.classifier.bias
