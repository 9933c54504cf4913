"""The network as an algorithm calls it, for the length of one batch."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import linear

from sagnet_rp.algorithms.base import Batch, Output
from sagnet_rp.layers.placement import PlacedLayers
from sagnet_rp.sagnet.network import SagNet
from sagnet_rp.training.taps import POOLED, Taps, classifier_of


class Pass(NamedTuple):
    """What the style branch and the logs need of a call."""

    maps: Tensor
    """The extractor's output."""
    logits: Tensor
    labels: Tensor


class Passes:
    """Implements `Network`. Without `taps` it hooks nothing, and gives no features."""

    def __init__(self, network: SagNet, layers: PlacedLayers, taps: Taps | None, batch: Batch, number: int) -> None:
        self.network, self.layers, self.taps, self.batch, self.number = network, layers, taps, batch, number
        self.device = batch.images.device.type
        self.mixed = self.device != "meta" and torch.is_autocast_enabled(self.device)
        self.labelled: Pass | None = None
        """The first call whose labels are known."""
        self.logits: Tensor | None = None
        """Those of the first call on a whole batch."""
        self.layer_losses: dict[str, Tensor] = {}

    def __call__(self, images: Tensor, stages: Sequence[int] = (), labels: Tensor | None = None) -> Output:
        batch = self.batch
        if labels is None and images is batch.images:
            labels = batch.labels
        reading = self.taps.reading([POOLED, *stages]) if self.taps else nullcontext({})
        with self.autocast(), self.layers.active(batch.labels, batch.domains) as context, reading as taken:
            context.losses = self.layer_losses
            maps = self.network.extractor(images)
            logits = _exact(self.network.content_logits(maps, self.number))
        if self.logits is None and len(images) == len(batch.labels):
            self.logits = logits.detach()
        if self.labelled is None and labels is not None and torch.is_grad_enabled():
            self.labelled = Pass(maps, logits, labels)
        features = _exact(taken[POOLED].flatten(1)) if taken else logits[:, :0]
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
