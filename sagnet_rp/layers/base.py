"""What a user's own layer is made of."""

from dataclasses import dataclass, field
from typing import ClassVar

from torch import Tensor, nn


@dataclass
class Context:
    """What a layer knows of its batch."""

    labels: Tensor
    """Each image's class."""
    domains: Tensor
    """Each image's source, numbered in sorted order. Every source has the same number of images."""
    losses: dict[str, Tensor] = field(default_factory=dict)

    def add_loss(self, name: str, value: Tensor) -> None:
        """Add a scalar to the content loss. It is logged as `loss/layers/NAME`."""
        key = f"layers/{name}"
        self.losses[key] = self.losses.get(key, 0) + value


class Layer(nn.Module):
    """Runs in training only, on `(B, C, H, W)` features, or on `(B, C)` at the place `pooled`.

    The constructor gets the config's `args`, and `channels` too if it has a parameter of that name.
    """

    version: ClassVar[int] = 1
    """A shipped class raises this when its results change. A user's class is known by a hash of its source."""

    def forward(self, features: Tensor, context: Context) -> Tensor:
        """Features of the same shape."""
        raise NotImplementedError(f"{type(self).__name__} needs a forward(features, context) method")
