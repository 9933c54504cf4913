"""Batch-norm statistics from other images, measured in one pass (Li et al. 2016)."""

import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any

import torch
from torch import Tensor, nn

from sagnet_rp.adaptation.mixture import evenness
from sagnet_rp.datasets.dataset import Sample
from sagnet_rp.files.cache import content_hashes
from sagnet_rp.hardware import exact_float32
from sagnet_rp.models.classifier import Classifier, evaluation_mode

TRAINING_IMAGES = 16  # the statistics of training count for this many of the site's (Schneider et al. 2020)
EARLY = 0.5  # the share of the layers whose statistics are mostly of style


def site_shares(model: Classifier, images: int, mix: Tensor, is_known: bool) -> dict[nn.Module, float]:
    """Return the share that a site's statistics may have in each layer, given its `mix` of classes.

    The statistics of one class describe that class and not the site, and the more so the deeper the layer. So a layer
    moves only as far as the mix is even, and the first most readily. Where the mix is a guess, late layers stay.
    """
    layers = model.batch_norms()
    layers = layers if is_known else layers[: math.ceil(EARLY * len(layers))]
    share = images / (images + TRAINING_IMAGES)
    return {layer: share * evenness(mix) ** (2 if depth else 0.5) for depth, layer in enumerate(layers)}


def clarity(logits: Tensor) -> float:
    """Return how clearly each row of logits `(N, K)` names one class, whatever their common scale.

    It is the mean of the rows' largest logits over the root of their mean squared length, with each row centred.
    Confidence would not serve, since a model is often surest at a site where it gives every image the same class.
    """
    centred = logits - logits.mean(1, keepdim=True)
    length = centred.square().sum(1).mean().sqrt()
    return float(centred.amax(1).mean() / length.clamp_min(1e-12))


def shuffled(samples: Sequence[Sample]) -> list[Sample]:
    """Return the samples in the order of their files' hashes, which says nothing of their classes."""
    hashes = content_hashes([sample.path for sample in samples])
    return [sample for _, sample in sorted(zip(hashes, samples, strict=True))]


@exact_float32()
def blend_statistics(model: Classifier, shares: Mapping[nn.Module, float], samples: Sequence[Sample]) -> None:
    """Move each of these layers' statistics by its share toward those of the images, which come in no order of class.

    A layer changes before each batch passes it, so later layers measure what the changed earlier ones give them.
    """
    if not shares:
        return
    waiting: set[nn.Module] = set()

    def stop_after_last(layer: nn.Module, inputs: Any) -> None:
        waiting.discard(layer)
        if not waiting:
            raise _Measured

    with ExitStack() as hooks, evaluation_mode(model):
        for layer, share in shares.items():
            hooks.enter_context(layer.register_forward_pre_hook(_RunningBlend(layer, share)))
            hooks.enter_context(layer.register_forward_pre_hook(stop_after_last))
        for images in model.batches(samples):
            waiting.update(shares)
            with suppress(_Measured):
                model(images)


class _Measured(Exception):
    """The rest of the network need not run."""


class _RunningBlend:
    """A hook that sets a layer's statistics to a blend of its own and those of all batches so far."""

    def __init__(self, layer: Any, share: float) -> None:
        self.share = share
        self.mean = layer.running_mean.clone()
        self.variance = layer.running_var.clone()
        self.count = 0
        self.sums = torch.zeros(2, len(self.mean), dtype=torch.float64)

    def __call__(self, layer: Any, inputs: tuple[Tensor, ...]) -> None:
        (features,) = inputs
        moments = torch.batch_norm_update_stats(features, None, None, 0)  # batch norm's own kernel; var_mean is slow
        mean, variance = (moment.cpu().double() for moment in moments)
        self.count += len(features)
        self.sums += len(features) * torch.stack([mean, variance + mean**2])
        mean, square = self.sums / self.count
        layer.running_mean.copy_(self.mean.lerp(mean.to(self.mean), self.share))
        layer.running_var.copy_(self.variance.lerp((square - mean**2).clamp_min(0).to(self.mean), self.share))
