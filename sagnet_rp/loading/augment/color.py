"""Colour changes to a batch `(B, 3, H, W)` in [0, 1], each image by its own `amount` `(B, 1, 1, 1)`."""

import torch
from torch import Tensor
from torch.nn import functional as F

LUMA = (0.2989, 0.587, 0.114)


def luma(images: Tensor) -> Tensor:
    red, green, blue = images.split(1, dim=1)
    return (LUMA[0] * red).add_(green, alpha=LUMA[1]).add_(blue, alpha=LUMA[2])


def brightness(images: Tensor, amount: Tensor) -> Tensor:
    return (images * amount).clamp_(0, 1)


def contrast(images: Tensor, amount: Tensor) -> Tensor:
    mean = luma(images.mean((2, 3), keepdim=True))
    return (images * amount).add_(mean * (1 - amount)).clamp_(0, 1)


def saturation(images: Tensor, amount: Tensor) -> Tensor:
    return (images * amount).add_(luma(images).mul_(1 - amount)).clamp_(0, 1)


def linear(images: Tensor, of_pixel: Tensor, of_mean: Tensor) -> Tensor:
    """A x + B mean(x) for matrices `(B, 3, 3)`. Brightness, contrast and saturation are all of this form."""
    pixels = images.flatten(2)
    return torch.baddbmm(of_mean @ pixels.mean(2, keepdim=True), of_pixel, pixels).clamp_(0, 1).view_as(images)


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


def solarize_from(images: Tensor, amount: Tensor) -> Tensor:
    """Invert the values from `amount` up."""
    return torch.where(images >= amount, 1 - images, images)


def sharpness(images: Tensor, amount: Tensor) -> Tensor:
    """Move from a smoothed copy through the image and on. The smoothing weighs a pixel 5 and each neighbour 1."""
    smooth = images.clone()
    smooth[..., 1:-1, 1:-1].lerp_(F.avg_pool2d(images, 3, stride=1), 9 / 13)
    return smooth.lerp_(images, amount).clamp_(0, 1)


def autocontrast(images: Tensor) -> Tensor:
    """Stretch each channel to [0, 1], unless it is flat in 8 bits."""
    low, high = images.amin((2, 3), keepdim=True), images.amax((2, 3), keepdim=True)
    return torch.where(high - low < 0.5 / 255, images, (images - low) / (high - low))


def equalize(images: Tensor) -> Tensor:
    """Flatten each channel's histogram of 8-bit levels, in Pillow's integer arithmetic."""
    levels = (images.flatten(2) * 255).round_().clamp_(0, 255).long()
    counts = levels.new_zeros(*levels.shape[:2], 256).scatter_add_(2, levels, levels.new_ones(()).expand_as(levels))
    step = (levels.shape[2] - counts.gather(2, levels.amax(2, keepdim=True))) // 255
    table = ((counts.cumsum(2) - counts + step // 2) // step.clamp(min=1)).clamp_(max=255) / 255
    return torch.where(step[..., None] > 0, table.gather(2, levels).view_as(images), images)
