"""The network as an algorithm calls it, within one step."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import linear, pad

from sagnet_rp.algorithms.base import Batch, Output
from sagnet_rp.errors import UserError
from sagnet_rp.layers.base import PlacedLayers
from sagnet_rp.loading.preprocessing import Preprocessing
from sagnet_rp.models.backbones import classifier_of
from sagnet_rp.models.hooks import POOLED, FeatureHooks
from sagnet_rp.sagnet.network import SagNet


@dataclass(frozen=True)
class Machinery:
    """What stays the same from step to step. Without `hooks` there are no features."""

    network: SagNet
    layers: PlacedLayers
    hooks: FeatureHooks | None
    teacher: nn.Module | None
    preprocessing: Preprocessing | None
    second_order: bool


class _Within(nn.Module):
    """Lets `functional_call` swap a backbone's weights around any function, since SagNet's parts share its layers."""

    def __init__(self, backbone: nn.Module) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, function: Callable[[], Any]) -> Any:
        return function()


class Pass(NamedTuple):
    """What the style branch and the logs need of a call."""

    maps: Tensor
    """The extractor's output."""
    logits: Tensor
    labels: Tensor


class Passes:
    """Implements `Network`."""

    def __init__(self, parts: Machinery, batch: Batch, number: int, unlabelled: Tensor | None) -> None:
        self.parts, self.network = parts, parts.network
        self.batch, self.number, self.unlabelled = batch, number, unlabelled
        self.device = batch.images.device.type
        self.mixed = self.device != "meta" and torch.is_autocast_enabled(self.device)
        self.labelled: Pass | None = None
        """The first call whose labels are known. The unlabelled images join it, after the others."""
        self.logits: Tensor | None = None
        """Those of the first call on a whole batch."""
        self.layer_losses: dict[str, Tensor] = {}

    def __call__(
        self,
        images: Tensor,
        stages: Sequence[int] = (),
        labels: Tensor | None = None,
        rows: Tensor | slice | None = None,
        weights: Sequence[Tensor] | None = None,
    ) -> Output:
        batch, count, parts = self.batch, len(images), self.parts
        if labels is None and images is batch.images:
            labels = batch.labels
        is_first = self.labelled is None and labels is not None and weights is None and torch.is_grad_enabled()
        seen_labels, seen_domains = (self._of_rows(values, images, rows) for values in (batch.labels, batch.domains))
        if is_first and self.unlabelled is not None:
            images, room = torch.cat([images, self.unlabelled]), (0, len(self.unlabelled))
            seen_labels, seen_domains = pad(seen_labels, room, value=-1), pad(seen_domains, room, value=batch.sources)

        def forward() -> tuple[Tensor, Tensor]:
            maps = self.network.extractor(images)
            return maps, _exact(self.network.content_logits(maps, self.number))

        reading: Any = parts.hooks.reading([POOLED, *stages]) if parts.hooks else nullcontext({})
        attention = sdpa_kernel(SDPBackend.MATH) if parts.second_order else nullcontext()
        with self.autocast(), attention, parts.layers.active(seen_labels, seen_domains) as context, reading as taken:
            context.losses = self.layer_losses
            maps, logits = forward() if weights is None else self._with_weights(weights, forward)
        if is_first and labels is not None:
            self.labelled = Pass(maps, logits, labels)
        if len(images) > count:
            logits, taken = logits[:count], {place: values[:count] for place, values in taken.items()}
        if self.logits is None and count == len(batch.labels):
            self.logits = logits.detach()
        features = _exact(taken[POOLED].flatten(1)) if taken else logits.new_empty(count, 0)
        return Output(logits, features, {stage: taken[stage] for stage in stages})

    def _of_rows(self, values: Tensor, images: Tensor, rows: Tensor | slice | None) -> Tensor:
        """The batch's labels or domains for these images, which only layers need."""
        whole, count = self.batch.images, len(images)
        if rows is not None:
            return values[rows]
        if count % len(whole) == 0 or not self.parts.layers.members:
            return values if count == len(whole) else values.repeat(-(-count // len(whole)))[:count]
        if images._base is not (whole if whole._base is None else whole._base):
            raise UserError("algorithm: layers need to know which images these are: call network(images, rows=...)")
        start, step = (images.storage_offset() - whole.storage_offset()), images.stride(0)
        return values[start // whole.stride(0) :: max(1, step // whole.stride(0))][:count]

    def _with_weights(self, weights: Sequence[Tensor], forward: Callable[[], Any]) -> Any:
        within = _Within(self.network.backbone)
        names = [name for name, parameter in within.named_parameters() if parameter.requires_grad]
        buffers = {name: buffer.clone() for name, buffer in within.named_buffers()}
        return torch.func.functional_call(within, dict(zip(names, weights, strict=True)) | buffers, (forward,))

    def parameters(self) -> list[nn.Parameter]:
        return [parameter for parameter in self.network.backbone.parameters() if parameter.requires_grad]

    @torch.no_grad()
    def teacher(self, images: Tensor) -> Tensor:
        if self.parts.teacher is None:
            raise UserError("algorithm: network.teacher needs the attribute teacher_decay, such as 0.999")
        with self.autocast():
            return _exact(self.parts.teacher(images))

    def to_pixels(self, images: Tensor) -> Tensor:
        mean, std = self._normalisation(images)
        return images * std + mean

    def from_pixels(self, pixels: Tensor) -> Tensor:
        mean, std = self._normalisation(pixels)
        return (pixels - mean) / std

    def _normalisation(self, like: Tensor) -> Tensor:
        if not (known := self.parts.preprocessing):
            raise UserError(
                "algorithm: it needs pixels, and with model.tuning probe there are only the pooled features"
            )
        return torch.tensor([known.mean, known.std], dtype=like.dtype).to(like.device, non_blocking=True)[
            ..., None, None
        ]

    @property
    def classifier(self) -> Any:
        return classifier_of(self.network.backbone)

    def classify(self, features: Tensor) -> Tensor:
        return linear(features, self.classifier.weight.flatten(1), self.classifier.bias)

    def autocast(self, enabled: bool = True) -> Any:
        if not self.mixed:
            return nullcontext()
        return torch.autocast(self.device, torch.get_autocast_dtype(self.device), enabled)

    def of_labelled_images(self) -> Pass:
        """An algorithm that changed the images, and did not say what they show, costs a pass over the batch."""
        if self.labelled is None:
            self(self.batch.images)
        assert self.labelled
        return self.labelled


def _exact(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))
