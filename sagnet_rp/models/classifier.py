"""A classifier: an encoder with all of its preprocessing, a linear head, and the class names."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any, Self

import torch
from torch import Tensor, nn

from sagnet_rp.errors import UserError
from sagnet_rp.hardware import autocast, exact_float32
from sagnet_rp.loading.preprocessing import Preprocessing
from sagnet_rp.models.backbones import WithoutInitialisation, empty_backbone
from sagnet_rp.models.hooks import with_features
from sagnet_rp.models.probe import Anchor

BATCH = 64
Forward = Callable[[Tensor], tuple[Tensor, Tensor]]
"""From a network's input to its logits and its features."""


class Classifier(nn.Module):
    """The plain backbone, with its `classes` and `preprocessing`: `model(model.preprocessing(path)[None])`."""

    def __init__(
        self,
        name: str,
        backbone: Any,
        classes: Sequence[str],
        preprocessing: Preprocessing,
        imagenet_head: nn.Linear | None = None,
        precision: str = "float32",
    ) -> None:
        super().__init__()
        self.name, self.backbone, self.classes, self.preprocessing = name, backbone, list(classes), preprocessing
        self.imagenet_head = imagenet_head
        self.precision = precision
        """That of the features to which the head and the calibration were fitted."""
        self.encoder: Any = None
        """While the backbone is frozen: its `FrozenEncoder`, which gives the features of files from the cache."""
        self.is_fitted = False
        """Whether the head has learnt anything."""
        self.anchor: Anchor | None = None
        """What a probe starts from, and is held near."""

    @classmethod
    def from_weights(
        cls, name: str, state: Mapping[str, Tensor], classes: Sequence[str], preprocessing: Preprocessing, *rest: Any
    ) -> Self:
        """In evaluation mode. It draws no random numbers."""
        with torch.random.fork_rng(devices=[]), WithoutInitialisation():
            backbone = empty_backbone(name, len(classes), preprocessing.size)
        backbone.load_state_dict(state)
        return cls(name, backbone, classes, preprocessing, *rest).eval()

    @property
    def head(self) -> nn.Linear:
        found = self.backbone.get_classifier()
        if not isinstance(found, nn.Linear) or found.bias is None:
            raise UserError(f"model.backbone: a probe needs one linear classifier, and {self.name} has none")
        return found

    def forward(self, images: Tensor) -> Tensor:
        """Logits, in the order of `classes`."""
        return self._mean(self.backbone(self.preprocessing.turned(images)))

    def with_features(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Logits, and the head's input, which `imagenet_head` takes too."""
        logits, features = self.of_each_view(images)
        return self._mean(logits), self._mean(features)

    def of_each_view(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return with_features(self.backbone, self.backbone, self.preprocessing.turned(images))

    def _mean(self, rows: Tensor) -> Tensor:
        count = self.preprocessing.view_count
        return (
            rows
            if count == 1
            else rows.unflatten(0, (-1, count)).mean(1, dtype=torch.promote_types(rows.dtype, torch.float32))
        )

    def place(self, device: torch.device) -> Self:
        return self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


@exact_float32()
def run_network(
    module: nn.Module, forward: Forward, preprocessing: Preprocessing, views: Iterable[Tensor], precision: str
) -> tuple[Tensor, Tensor]:
    """The one loop over batches of uint8 views. Both results are on the CPU, in at least float32."""
    like = next(chain(module.parameters(), module.buffers()), torch.empty(0))
    dtype, outputs = torch.promote_types(like.dtype, torch.float32), []
    with evaluation_mode(module), autocast(like.device, precision):
        for batch in views:
            found = forward(preprocessing.to_input(batch.to(like.device)).to(dtype))
            outputs.append([part.flatten(1).to("cpu", dtype, copy=True) for part in found])  # a token is a view of all
    logits, features = zip(*outputs or [[torch.empty(0, 0)] * 2], strict=True)
    if not all(part.isfinite().all() for part in (*logits, *features)):
        raise UserError(
            "the model gives outputs that are not finite: its training has diverged, or its weights are damaged"
        )
    return torch.cat(logits), torch.cat(features)


@contextmanager
def evaluation_mode(module: nn.Module) -> Iterator[None]:
    """No gradients and no randomness. Each layer then gets its own mode back: batch norm may have been frozen."""
    modes = {part: part.training for part in module.modules()}
    module.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for part, training in modes.items():
            part.training = training


def plain_weights(module: nn.Module) -> dict[str, Tensor]:
    """A contiguous copy of the state dict, on the CPU."""
    state = module.state_dict()
    return {name: value.to("cpu", copy=True, memory_format=torch.contiguous_format) for name, value in state.items()}
