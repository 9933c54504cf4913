"""Feature hooks: the one way to read or change the features inside a backbone."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from sagnet_rp.models.backbones import classifier_of
from sagnet_rp.models.split import find_cut, map_to_tokens, tokens_to_map

POOLED = "pooled"
"""The place of the classifier's input, which is after dropout. Any other place is a CNN's stride or a ViT's block."""


def hook_features(
    backbone: Any, place: int | str, change: Callable[[Tensor], Tensor | None], setting: str = "stages"
) -> RemovableHandle:
    """`change` gets `(B, C)` at `POOLED` and a map elsewhere, and may return features to take their place."""
    if isinstance(place, str):
        return classifier_of(backbone).register_forward_pre_hook(torch.compiler.disable(lambda _, x: change(x[0])))
    cut = find_cut(backbone, place, setting)

    @torch.compiler.disable
    def hook(module: nn.Module, inputs: Any, output: Tensor) -> Tensor | None:
        changed = change(tokens_to_map(output) if cut.tokens else output)
        return map_to_tokens(changed) if cut.tokens and changed is not None else changed

    return backbone.get_submodule(cut.module).register_forward_hook(hook)


def with_features(backbone: Any, forward: Callable[[Tensor], Tensor], inputs: Tensor) -> tuple[Tensor, Tensor]:
    """The logits that `forward` gives, and the input of the backbone's classifier."""
    taken: list[Tensor] = []
    with hook_features(backbone, POOLED, taken.append):
        return forward(inputs), taken[0].flatten(1)


class FeatureHooks:
    """For every step of a training. Hooks are set on first use, and do nothing outside `reading`."""

    def __init__(self, backbone: Any, compiled: bool = False) -> None:
        self.backbone, self.compiled = backbone, compiled
        self.hooked: set[int | str] = set()
        self.taken: dict[Any, Tensor] | None = None

    @contextmanager
    def reading(self, places: Iterable[int | str]) -> Iterator[dict[Any, Tensor]]:
        """Yields the features by place, filled in as the network runs."""
        for place in set(places) - self.hooked:
            hook_features(self.backbone, place, partial(self._take, place), "algorithm: stages")
            self.hooked.add(place)
            if self.compiled:  # compiled code does not notice a new hook
                torch.compiler.reset()
        self.taken = {}
        try:
            yield self.taken
        finally:
            self.taken = None

    def _take(self, place: int | str, features: Tensor) -> None:
        if self.taken is not None:
            self.taken[place] = features
