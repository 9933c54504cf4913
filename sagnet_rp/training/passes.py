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
class NetworkParts:
    """What stays the same from step to step."""

    network: SagNet
    layers: PlacedLayers
    hooks: FeatureHooks | None
    """None for an algorithm that reads no features."""
    teacher: nn.Module | None
    preprocessing: Preprocessing | None
    second_order: bool


class LabelledPass(NamedTuple):
    """The first call of a step whose labels are known. The target's images join it, after the others."""

    maps: Tensor
    """The extractor's output."""
    output: Output
    labels: Tensor
    """Those of the images that the algorithm gave."""


class Passes:
    """Implements `Network` for one batch, and remembers what the style branch and the logs need."""

    def __init__(self, parts: NetworkParts, batch: Batch, number: int, step: Callable[[Tensor], None]) -> None:
        self.parts, self.network = parts, parts.network
        self.batch, self.number, self.step = batch, number, step
        self.device = batch.images.device.type
        self.is_mixed = self.device != "meta" and torch.is_autocast_enabled(self.device)
        self.labelled: LabelledPass | None = None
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
        batch = self.batch
        count = len(images)
        if labels is None and images is batch.images:
            labels = batch.labels
        is_first_labelled = self.labelled is None and labels is not None and weights is None and torch.is_grad_enabled()

        known = self._labels_and_domains(images, rows)
        if is_first_labelled and batch.target:
            images = torch.cat([images, batch.target.images])
            room = (0, len(batch.target.images))
            known = known and (pad(known[0], room, value=-1), pad(known[1], room, value=batch.sources))
        maps, output = self._run(images, stages, known, weights)

        if is_first_labelled and labels is not None:
            self.labelled = LabelledPass(maps, output, labels)
        if len(images) > count:
            output = _select(output, slice(count))
        if self.logits is None and count == len(batch.labels):
            self.logits = output.logits.detach()
        return output

    def of_labelled_images(self) -> LabelledPass:
        """Return the labelled pass. An algorithm that has made none costs a further pass over the batch."""
        if self.labelled is None:
            self(self.batch.images)
        assert self.labelled
        return self.labelled

    def of_target(self, labelled: bool = False) -> Output:
        target = self.batch.target
        if target is None:
            raise UserError("algorithm: network.of_target needs a target's images, as from --adaptation.target_share 1")
        joined = self.of_labelled_images()
        first = len(joined.labels)
        boundary = first + (0 if target.labels is None else len(target.labels))
        if labelled:
            return _select(joined.output, slice(first, boundary))
        has_unlabelled = boundary < len(joined.output.logits)
        return _select(joined.output, slice(boundary if has_unlabelled else first, None))

    def parameters(self) -> list[nn.Parameter]:
        return [parameter for parameter in self.network.backbone.parameters() if parameter.requires_grad]

    @torch.no_grad()
    def teacher(self, images: Tensor) -> Tensor:
        if self.parts.teacher is None:
            raise UserError("algorithm: network.teacher needs the attribute teacher_decay, such as 0.999")
        with self.autocast():
            return _at_least_float32(self.parts.teacher(images))

    def to_pixels(self, images: Tensor) -> Tensor:
        mean, std = self._normalisation(images)
        return images * std + mean

    def from_pixels(self, pixels: Tensor) -> Tensor:
        mean, std = self._normalisation(pixels)
        return (pixels - mean) / std

    @property
    def classifier(self) -> Any:
        return classifier_of(self.network.backbone)

    def classify(self, features: Tensor) -> Tensor:
        return linear(features, self.classifier.weight.flatten(1), self.classifier.bias)

    def autocast(self, enabled: bool = True) -> Any:
        if not self.is_mixed:
            return nullcontext()
        return torch.autocast(self.device, torch.get_autocast_dtype(self.device), enabled)

    def _labels_and_domains(self, images: Tensor, rows: Tensor | slice | None) -> tuple[Tensor, Tensor] | None:
        """Return what layers may know of these images, or None if it cannot be told which they are."""
        batch = self.batch
        repeats, rest = divmod(len(images), len(batch.labels))
        if rows is None and not rest:
            return batch.labels.repeat(repeats), batch.domains.repeat(repeats)
        if rows is None and self.parts.layers.members:
            rows = _rows_with_these_pixels(batch.images, images)
        return None if rows is None else (batch.labels[rows], batch.domains[rows])

    def _run(
        self,
        images: Tensor,
        stages: Sequence[int],
        known: tuple[Tensor, Tensor] | None,
        weights: Sequence[Tensor] | None,
    ) -> tuple[Tensor, Output]:
        """Return the extractor's maps and the output, with the run's layers at work."""

        def forward() -> tuple[Tensor, Tensor]:
            maps = self.network.extractor(images)
            return maps, _at_least_float32(self.network.content_logits(maps, self.number))

        parts = self.parts
        reading: Any = parts.hooks.reading([POOLED, *stages]) if parts.hooks else nullcontext({})
        attention = sdpa_kernel(SDPBackend.MATH) if parts.second_order else nullcontext()
        with self.autocast(), attention, parts.layers.active(*known or (None, None)) as context, reading as taken:
            context.losses = self.layer_losses
            maps, logits = forward() if weights is None else self._with_weights(weights, forward)
        features = _at_least_float32(taken[POOLED].flatten(1)) if taken else logits.new_empty(len(images), 0)
        return maps, Output(logits, features, {stage: taken[stage] for stage in stages})

    def _with_weights(self, weights: Sequence[Tensor], forward: Callable[[], Any]) -> Any:
        caller = _Caller(self.network.backbone)
        names = [name for name, parameter in caller.named_parameters() if parameter.requires_grad]
        buffers = {name: buffer.clone() for name, buffer in caller.named_buffers()}
        return torch.func.functional_call(caller, dict(zip(names, weights, strict=True)) | buffers, (forward,))

    def _normalisation(self, like: Tensor) -> Tensor:
        preprocessing = self.parts.preprocessing
        if preprocessing is None:
            raise UserError(
                "algorithm: it needs pixels, and with model.tuning probe there are only the pooled features"
            )
        values = torch.tensor([preprocessing.mean, preprocessing.std], dtype=like.dtype)
        return values.to(like.device, non_blocking=True)[..., None, None]


class _Caller(nn.Module):
    """Lets `functional_call` swap a backbone's weights around any function, since SagNet's parts share its layers."""

    def __init__(self, backbone: nn.Module) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, function: Callable[[], Any]) -> Any:
        return function()


def _rows_with_these_pixels(whole: Tensor, part: Tensor) -> Tensor | None:
    """Return the row of the whole batch that each image of a part is, or None if some image is none of them."""
    if part.shape[1:] != whole.shape[1:]:
        return None
    step = max(1, whole.shape[-1] // 16)  # a coarse grid of pixels tells them apart
    first, second = (images.detach()[..., ::step, ::step].flatten(1) for images in (part, whole))
    is_found, rows = (first[:, None] == second).all(2).max(1)
    return rows if is_found.all() else None


def _select(output: Output, rows: slice) -> Output:
    stages = {stage: maps[rows] for stage, maps in output.stages.items()}
    return Output(output.logits[rows], output.features[rows], stages)


def _at_least_float32(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))
