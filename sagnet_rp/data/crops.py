"""Random crops of a whole batch, flipped and resized by two matrix products."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sagnet_rp.data.changes import Array
from sagnet_rp.settings.augment import AugmentSettings

ATTEMPTS = 10


def draw_boxes(
    shapes: np.ndarray, settings: AugmentSettings, rng: np.random.Generator, squashed: bool = False
) -> np.ndarray:
    """Top, left, height and width `(B, 4)` in images of `shapes` `(B, 2)`, as torchvision's RandomResizedCrop draws.

    A box is the first of several attempts that fits; failing that, the largest central one of an allowed ratio.
    If `squashed`, that ratio is measured on the image squashed to a square.
    """
    if settings.crop_scale[0] == 1:
        return np.hstack([np.zeros_like(shapes), shapes])
    attempts = (len(shapes), ATTEMPTS)
    aspect = shapes[:, 1:] / shapes[:, :1] if squashed else np.ones((len(shapes), 1))
    area = shapes.prod(1, keepdims=True) * rng.uniform(*settings.crop_scale, attempts)
    low, high = np.log(settings.crop_ratio)
    ratio = aspect * np.exp(rng.uniform(low, high, attempts))
    sizes = np.rint(np.sqrt(np.stack([area / ratio, area * ratio], axis=-1))).astype(np.int64)
    fits = ((sizes > 0) & (sizes <= shapes[:, None])).all(-1)
    drawn = sizes[np.arange(len(shapes)), fits.argmax(1)]

    narrowest, widest = (aspect * limit for limit in settings.crop_ratio)
    central = np.rint(shapes[:, ::-1] * np.hstack([1 / narrowest, widest])).clip(1, shapes).astype(np.int64)
    found = fits.any(1, keepdims=True)
    size = np.where(found, drawn, central)
    return np.hstack([np.where(found, rng.integers(shapes - size + 1), (shapes - size) // 2), size])


def similar_shapes(shapes: np.ndarray, side: int) -> Iterator[np.ndarray]:
    """The rows of images that may be padded to one shape: a side grows to less than twice itself or twice `side`."""
    _, kinds = np.unique(np.log2(shapes / side).clip(min=0).astype(int), axis=0, return_inverse=True)
    return (np.flatnonzero(kinds == kind) for kind in range(kinds.max() + 1))


class Axis(NamedTuple):
    """Where to sample along one axis of each image, counted from its crop's edge."""

    centres: Array
    """(B, size, 1): of the new pixels."""
    pixels: Array
    """(B, 1, source): of the old pixels, and infinite outside the crop."""
    radius: Array
    """(B, 1, 1)"""

    @classmethod
    def of(cls, start: np.ndarray, length: np.ndarray, source: int, size: int, mirror: Array = False) -> "Axis":
        start, length = (values.astype(np.float32)[:, None] for values in (start, length))
        scale = length / np.float32(size)
        centres = np.arange(0.5, size, dtype=np.float32) * scale
        centres = np.where(np.reshape(mirror, (-1, 1)), centres[:, ::-1], centres)
        pixels = np.arange(0.5, source, dtype=np.float32) - start
        pixels[(pixels < 0) | (pixels > length)] = np.inf
        return cls(centres[..., None], pixels[:, None], scale.clip(min=1)[..., None])

    @property
    def source(self) -> int:
        return self.pixels.shape[2]

    def matrices(self, part: slice) -> Tensor:
        """`(B, 1, size, source)`: bilinear, with antialiasing."""
        weights = (self.radius[part] - (self.centres[part] - self.pixels[part]).abs_()).relu_()
        return weights.div_(weights.sum(-1, keepdim=True))[:, None]


class Crops(NamedTuple):
    """The crops of some images of a batch."""

    rows: Array
    """Their places in the batch."""
    pixels: Array
    """uint8 `(B, H, W, 3)`, padded to one shape with any values."""
    down: Axis
    across: Axis

    def resized(self, part: slice = slice(None)) -> Tensor:
        """float32 `(B, 3, size, size)` in [0, 1]."""
        planes = self.pixels[part].permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.contiguous_format)
        return (self.down.matrices(part) @ planes @ self.across.matrices(part).mT).div_(255)


def axes(boxes: np.ndarray, flips: np.ndarray, shape: np.ndarray, size: int) -> tuple[Axis, Axis]:
    """Down and across, for images that are padded to `shape`."""
    top, left, height, width = boxes.T
    return Axis.of(top, height, shape[0], size), Axis.of(left, width, shape[1], size, flips)


def padded(images: list[np.ndarray]) -> np.ndarray:
    batch = np.zeros((len(images), *np.max([image.shape for image in images], axis=0)), np.uint8)
    for slot, image in zip(batch, images, strict=True):
        slot[: image.shape[0], : image.shape[1]] = image
    return batch
