"""Features that an algorithm reads from inside the backbone."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from sagnet_rp.models.backbones import classifier_of
from sagnet_rp.models.split import find_cut, tokens_to_map

POOLED = "pooled"


class Taps:
    """Hooks that are set on first use, and do nothing outside `reading`."""

    def __init__(self, backbone: Any, compiled: bool) -> None:
        self.backbone, self.compiled = backbone, compiled
        self.hooked: set[int | str] = set()
        self.taken: dict[Any, Tensor] | None = None

    @contextmanager
    def reading(self, places: Sequence[int | str]) -> Iterator[dict[Any, Tensor]]:
        """Yields the features by place, filled in as the network runs."""
        for place in set(places) - self.hooked:
            self._hook(place)
        self.taken = {}
        try:
            yield self.taken
        finally:
            self.taken = None

    def _hook(self, place: int | str) -> None:
        if isinstance(place, str):
            module, takes_input = _before_dropout(self.backbone)
            tokens = False
        else:
            cut = find_cut(self.backbone, place, "algorithm: stages")
            module, takes_input, tokens = self.backbone.get_submodule(cut.module), False, cut.tokens

        @torch.compiler.disable
        def hook(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor | None = None) -> None:
            if self.taken is not None:
                features = inputs[0] if output is None else output
                self.taken[place] = tokens_to_map(features) if tokens else features

        if takes_input:
            module.register_forward_pre_hook(hook, prepend=True)
        else:
            module.register_forward_hook(hook)
        self.hooked.add(place)
        if self.compiled:  # compiled code does not notice a new hook
            torch.compiler.reset()


def _before_dropout(backbone: Any) -> tuple[nn.Module, bool]:
    """The module whose input, or else whose output, is the pooled features. timm's heads drop in one of two ways."""
    classifier = classifier_of(backbone)
    head = next(module for module in backbone.modules() if classifier in module.children())
    children = dict(head.named_children())
    for name in ("head_drop", "drop"):
        if isinstance(children.get(name), nn.Dropout):
            return children[name], True
    for name in ("flatten", "global_pool"):
        if name in children and getattr(head, "drop_rate", 0) > 0:
            return children[name], False
    return classifier, True
