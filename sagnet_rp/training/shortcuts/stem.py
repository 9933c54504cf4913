"""A ResNet's stem, pooled before it is normalised. Its map is the network's largest, and a CPU waits on memory for it.

Batch norm and ReLU keep the order of a channel's values, or reverse it where the scale is negative. So they may follow
the max pooling, on a quarter of the values, if the statistics are still those of all.
"""

from collections.abc import Iterator
from typing import Any

import torch
from timm.models import ResNet
from torch import Tensor, nn
from torch.nn import functional as F

POOL: dict[str, Any] = {"kernel_size": 3, "stride": 2, "padding": 1}
FEWEST_VALUES = 2**22
"""A smaller map stays in the caches."""
PART_VALUES = 2**22


def _in_parts(maps: Tensor, *others: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """A few images at a time, so that temporaries stay small."""
    images = max(1, PART_VALUES // maps[0].numel())
    return zip(*(tensor.split(images) for tensor in (maps, *others)), strict=True)


class _PoolAndMoments(torch.autograd.Function):
    """Each window's greatest value, or least where `signs` is -1, and each channel's mean and biased variance."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, signs: Tensor, norm: nn.BatchNorm2d) -> tuple[Tensor, Tensor, Tensor]:
        moments = torch.batch_norm_update_stats(maps, norm.running_mean, norm.running_var, norm.momentum or 0)
        mean, variance = (moment[:, None, None].clone() for moment in moments)
        found = (F.max_pool2d(part * signs, **POOL, return_indices=True) for (part,) in _in_parts(maps))
        pooled, places = zip(*((values.mul_(signs), places.int()) for values, places in found), strict=True)
        ctx.save_for_backward(maps, torch.cat(places), mean)
        return torch.cat(pooled), mean, variance

    @staticmethod
    def backward(ctx: Any, of_pooled: Tensor, of_mean: Tensor, of_variance: Tensor) -> tuple[Tensor, None, None]:
        maps, places, mean = ctx.saved_tensors
        count = maps.numel() // maps.shape[1]
        slope = 2 * of_variance / count
        gradient = torch.addcmul((of_mean / count - slope * mean).to(maps.dtype), maps, slope.to(maps.dtype))
        for part, winners, values in _in_parts(gradient, places, of_pooled):  # in bf16, this copies `part` to float32
            part.flatten(2).mT.scatter_add_(1, winners.flatten(2).mT.long(), values.flatten(2).mT)
        return gradient, None, None


class _Stem:
    """While a hook watches one of its modules, each does its own job."""

    parts: tuple[nn.Module, ...]

    @property
    def watched(self) -> bool:
        return any(part._forward_hooks or part._forward_pre_hooks for part in self.parts)


class _PoolingNorm(_Stem, nn.BatchNorm2d):
    def forward(self, maps: Tensor) -> Tensor:
        if self.watched:
            return super().forward(maps)
        if not (self.training and self.momentum and maps.is_cpu and maps.numel() >= FEWEST_VALUES):
            return F.max_pool2d(super().forward(maps), **POOL)
        if self.num_batches_tracked is not None:
            self.num_batches_tracked += 1
        weight, bias = self.weight[:, None, None], self.bias[:, None, None]
        pooled, mean, variance = _PoolAndMoments.apply(maps, torch.where(weight < 0, -1, 1).to(maps.dtype), self)
        scale = weight * (variance + self.eps).rsqrt()
        return torch.addcmul(bias - mean * scale, pooled, scale).to(maps.dtype)


class _SkippedPool(_Stem, nn.MaxPool2d):
    def forward(self, maps: Tensor) -> Any:
        return super().forward(maps) if self.watched else maps


def pool_first(backbone: nn.Module) -> None:
    """Change a plain timm ResNet in place, keeping its state's keys. Other networks stay as they are."""
    if not isinstance(backbone, ResNet):
        return
    parts: tuple[Any, ...] = backbone.bn1, backbone.act1, backbone.maxpool
    norm, _, pool = parts
    if [*map(type, parts)] == [nn.BatchNorm2d, nn.ReLU, nn.MaxPool2d]:
        norm.__class__, pool.__class__ = _PoolingNorm, _SkippedPool
        norm.parts = pool.parts = parts
