"""Colour changes to a batch `(B, 3, H, W)` in [0, 1], each image by its own `amount` `(B, 1, 1, 1)`."""

import torch
from torch import Tensor


def luma(images: Tensor) -> Tensor:
    red, green, blue = images.split(1, dim=1)
    return (0.2989 * red).add_(green, alpha=0.587).add_(blue, alpha=0.114)


def brightness(images: Tensor, amount: Tensor) -> Tensor:
    return (images * amount).clamp_(0, 1)


def contrast(images: Tensor, amount: Tensor) -> Tensor:
    mean = luma(images.mean((2, 3), keepdim=True))
    return (images * amount).add_(mean * (1 - amount)).clamp_(0, 1)


def saturation(images: Tensor, amount: Tensor) -> Tensor:
    return (images * amount).add_(luma(images).mul_(1 - amount)).clamp_(0, 1)


def hue(images: Tensor, amount: Tensor) -> Tensor:
    """Turn the hue by `amount` of the circle, without the branches of a round trip through HSV.

    A channel is at the pixel's maximum within 1/6 turn of its own hue, at the minimum beyond 1/3, and linear between.
    """
    red, green, blue = images.split(1, dim=1)
    high, low = red.maximum(green).maximum(blue), red.minimum(green).minimum(blue)
    chroma = high - low
    from_red = (high - red).add_(green).add_(blue).sub_(low, alpha=2).div_((6 * chroma).clamp_(min=1e-12))
    primaries = torch.arange(3, device=images.device).view(3, 1, 1) / 3
    turns = from_red.copysign_(green - blue) + (amount - primaries)
    distance = turns.sub_(turns.round()).abs_()
    return torch.addcmul(high, chroma, distance.mul_(6).sub_(1).clamp_(0, 1), value=-1)


def grayscale(images: Tensor, amount: Tensor) -> Tensor:
    return luma(images).expand_as(images)


def solarize(images: Tensor, amount: Tensor) -> Tensor:
    return images.minimum(1 - images)


def invert(images: Tensor, amount: Tensor) -> Tensor:
    return 1 - images


def posterize(images: Tensor, amount: Tensor) -> Tensor:
    """Keep `amount` bits a channel."""
    levels = 2**amount
    return (images * levels).floor_().minimum(levels - 1) / levels
