"""What a user's own layer is made of, and how it is placed in a backbone."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, ClassVar, NamedTuple

from torch import Tensor, nn

from sagnet_rp.errors import UserError
from sagnet_rp.layers.plugin import blamed
from sagnet_rp.layers.sources import sources_of
from sagnet_rp.models.backbones import classifier_of
from sagnet_rp.models.hooks import hook_features
from sagnet_rp.models.split import find_cut


class Context:
    """What a layer knows of its batch."""

    def __init__(self, labels: Tensor | None, domains: Tensor | None) -> None:
        self._labels, self._domains = labels, domains
        self.losses: dict[str, Tensor] = {}

    @property
    def labels(self) -> Tensor:
        """Each image's class."""
        return _known(self._labels)

    @property
    def domains(self) -> Tensor:
        """Each image's source, numbered in sorted order. Every source has the same number of images."""
        return _known(self._domains)

    def add_loss(self, name: str, value: Tensor) -> None:
        """Add a scalar to the content loss. It is logged as `loss/layers/NAME`."""
        key = f"layers/{name}"
        self.losses[key] = self.losses.get(key, 0) + value


def _known(values: Tensor | None) -> Tensor:
    if values is None:
        raise UserError("algorithm: a layer needs to know which images these are: call network(images, rows=...)")
    return values


class Layer(nn.Module):
    """Runs in training only, on `(B, C, H, W)` features, or on `(B, C)` at the place `pooled`.

    The constructor gets the config's `args`, and `channels` too if it has a parameter of that name.
    """

    version: ClassVar[int] = 1
    """A shipped class raises this when its results change. A user's class is known by a hash of its source."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        sources_of(cls, Layer)

    def forward(self, features: Tensor, context: Context) -> Tensor:
        """Return features of the same shape."""
        raise NotImplementedError(f"{type(self).__name__} needs a forward(features, context) method")


class LayerSpec(NamedTuple):
    name: str
    place: int | str
    build: Callable[..., Layer]
    """Takes the number of `channels` at that place."""


class PlacedLayers(nn.Module):
    """Owns the layers' parameters. Outside `active` the hooks do nothing, so the backbone is the plain model."""

    def __init__(self, backbone: Any, specs: Sequence[LayerSpec]) -> None:
        super().__init__()
        self.members = nn.ModuleList()
        self.context: Context | None = None
        for name, place, build in specs:
            setting, channels = f"layers.{name}.strides", classifier_of(backbone).weight.shape[1]
            layer = build(channels=channels if isinstance(place, str) else find_cut(backbone, place, setting).channels)
            self.members.append(layer)
            hook_features(backbone, place, partial(self._apply_layer, name, layer), setting)

    @contextmanager
    def active(self, labels: Tensor | None, domains: Tensor | None) -> Iterator[Context]:
        self.context = Context(labels, domains)
        try:
            yield self.context
        finally:
            self.context = None

    def _apply_layer(self, name: str, layer: Layer, features: Tensor) -> Tensor | None:
        if self.context is None:
            return None
        with blamed(type(layer), f"layers.{name}"):
            result = layer(features, self.context)
        if not isinstance(result, Tensor) or result.shape != features.shape:
            raise UserError(f"layers.{name}: forward must return features of shape {tuple(features.shape)}")
        return result.to(features.dtype)
