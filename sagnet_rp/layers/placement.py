"""Extra layers, hooked into a backbone for the length of a training step."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from sagnet_rp.errors import UserError
from sagnet_rp.layers.base import Context, Layer
from sagnet_rp.layers.plugin import blamed
from sagnet_rp.models.split import find_cut, map_to_tokens, tokens_to_map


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
            if isinstance(place, str):
                classifier = backbone.get_classifier()
                self.members.append(layer := build(channels=classifier.weight.shape[1]))
                classifier.register_forward_pre_hook(self._hook(name, layer, tokens=False))
            else:
                cut = find_cut(backbone, place, f"layers.{name}.strides")
                self.members.append(layer := build(channels=cut.channels))
                backbone.get_submodule(cut.module).register_forward_hook(self._hook(name, layer, cut.tokens))

    @contextmanager
    def active(self, labels: Tensor, domains: Tensor) -> Iterator[Context]:
        self.context = Context(labels, domains)
        try:
            yield self.context
        finally:
            self.context = None

    def _hook(self, name: str, layer: Layer, tokens: bool) -> Callable[..., Tensor | None]:
        @torch.compiler.disable
        def hook(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor | None = None) -> Tensor | None:
            if self.context is None:
                return None
            features = inputs[0] if output is None else tokens_to_map(output) if tokens else output
            with blamed(type(layer), f"layers.{name}"):
                result = layer(features, self.context)
            if not isinstance(result, Tensor) or result.shape != features.shape:
                raise UserError(f"layers.{name}: forward must return features of shape {tuple(features.shape)}")
            return (map_to_tokens(result) if tokens else result).to(features.dtype)

        return hook
