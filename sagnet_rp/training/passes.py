"""The network as an algorithm calls it, for the length of one batch."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import linear, pad

from sagnet_rp.algorithms.base import Batch, Output
from sagnet_rp.layers.placement import PlacedLayers
from sagnet_rp.models.backbones import classifier_of
from sagnet_rp.sagnet.network import SagNet
from sagnet_rp.training.taps import POOLED, Taps


class Pass(NamedTuple):
    """What the style branch and the logs need of a call."""

    maps: Tensor
    """The extractor's output."""
    logits: Tensor
    labels: Tensor


class Passes:
    """Implements `Network`. Without `taps` it hooks nothing, and gives no features."""

    def __init__(
        self, network: SagNet, layers: PlacedLayers, taps: Taps | None, batch: Batch, number: int, guests: Tensor | None
    ) -> None:
        self.network, self.layers, self.taps = network, layers, taps
        self.batch, self.number, self.guests = batch, number, guests
        self.device = batch.images.device.type
        self.mixed = self.device != "meta" and torch.is_autocast_enabled(self.device)
        self.labelled: Pass | None = None
        """The first call whose labels are known. The guests' images join it, after the others."""
        self.logits: Tensor | None = None
        """Those of the first call on a whole batch."""
        self.layer_losses: dict[str, Tensor] = {}

    def __call__(self, images: Tensor, stages: Sequence[int] = (), labels: Tensor | None = None) -> Output:
        batch, count = self.batch, len(images)
        if labels is None and images is batch.images:
            labels = batch.labels
        is_first = self.labelled is None and labels is not None and torch.is_grad_enabled()
        seen_labels, seen_domains = batch.labels, batch.domains
        if is_first and self.guests is not None:
            images, room = torch.cat([images, self.guests]), (0, len(self.guests))
            seen_labels, seen_domains = pad(seen_labels, room, value=-1), pad(seen_domains, room, value=batch.sources)

        reading: Any = self.taps.reading([POOLED, *stages]) if self.taps else nullcontext({})
        with self.autocast(), self.layers.active(seen_labels, seen_domains) as context, reading as taken:
            context.losses = self.layer_losses
            maps = self.network.extractor(images)
            logits = _exact(self.network.content_logits(maps, self.number))
        if is_first and labels is not None:
            self.labelled = Pass(maps, logits, labels)
        if len(images) > count:
            logits, taken = logits[:count], {place: values[:count] for place, values in taken.items()}
        if self.logits is None and count == len(batch.labels):
            self.logits = logits.detach()
        features = _exact(taken[POOLED].flatten(1)) if taken else logits.new_empty(count, 0)
        return Output(logits, features, {stage: taken[stage] for stage in stages})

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
