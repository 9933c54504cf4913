"""Batch-norm statistics from a new site's pictures (Li et al. 2016), blended with those of training."""

from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from sagnet_rp.hardware import exact_float32
from sagnet_rp.models.classifier import Classifier


def norm_layers(model: nn.Module) -> list[nn.Module]:
    """From the input on."""
    return [layer for layer in model.modules() if isinstance(layer, _BatchNorm) and layer.running_mean is not None]


class _Blend:
    """Before each batch passes a layer, moves its statistics by `share` to those of all batches so far.

    So later layers measure what the adapted earlier ones give them, and one pass is enough.
    """

    def __init__(self, layer: Any, share: float) -> None:
        self.share, self.mean, self.variance = share, layer.running_mean.clone(), layer.running_var.clone()
        self.count, self.sums = 0, torch.zeros(2, len(self.mean), dtype=torch.float64)

    def __call__(self, layer: Any, inputs: tuple[Tensor, ...]) -> None:
        (features,) = inputs
        moments = torch.batch_norm_update_stats(features, None, None, 0)  # batch norm's own kernel; var_mean is slow
        mean, variance = (moment.cpu().double() for moment in moments)
        self.count += len(features)
        self.sums += len(features) * torch.stack([mean, variance + mean**2])
        mean, square = self.sums / self.count
        layer.running_mean.copy_(self.mean.lerp(mean.to(self.mean), self.share))
        layer.running_var.copy_(self.variance.lerp((square - mean**2).clamp_min(0).to(self.mean), self.share))


@exact_float32()
def blend_statistics(model: Classifier, layers: Iterable[nn.Module], share: float, views: Iterable[Tensor]) -> Tensor:
    """One pass over batches of views, which must come in no order of class. Gives the logits that they got in it."""
    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(_Blend(layer, share)))
        return model.logits_of(views)
