"""The basic augmentation of a batch: crop, flip and colour. Parameters are drawn on the host, one set an image.

There are two routes to the same pixels. A CPU takes a few images at a time, which stay in its caches, and changes each
only as its plan says. A GPU takes the whole batch in as few operations as possible.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sagnet_rp.loading.augment import color
from sagnet_rp.loading.augment.changes import Array, Change, apply_changes, per_image
from sagnet_rp.settings.data import AugmentSettings

ATTEMPTS = 10
JITTERS = (color.brightness, color.contrast, color.saturation, color.hue)
EFFECTS = (color.grayscale, color.solarize, color.invert, color.posterize)
OPERATIONS = (*JITTERS, *EFFECTS)
BRIGHTNESS, CONTRAST, SATURATION, HUE = range(len(JITTERS))
SKIP = -1
CPU_PIXELS = 200_000  # augmenting about this many at a time keeps a CPU in its caches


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


@dataclass(frozen=True)
class Plan:
    """What happens to each image of a batch."""

    boxes: np.ndarray
    """(B, 4): top, left, height and width of the crop."""
    flips: np.ndarray
    """(B,)"""
    order: np.ndarray
    """(B, stages): the index into OPERATIONS of what is applied at each stage, or SKIP."""
    amounts: np.ndarray
    """(B, len(OPERATIONS))"""


def draw_plan(shapes: np.ndarray, settings: AugmentSettings, rng: np.random.Generator, squashed: bool = False) -> Plan:
    """For images of `shapes` (B, 2), from the distributions of torchvision's RandomResizedCrop and ColorJitter."""
    count = len(shapes)
    strengths = np.array([settings.brightness, settings.contrast, settings.saturation, settings.hue])
    low = np.maximum(1 - strengths[:3], 0)
    jitter = rng.uniform([*low, -settings.hue], [*(1 + strengths[:3]), settings.hue], (count, len(JITTERS)))
    jitter_order = rng.permuted(np.tile(np.arange(len(JITTERS)), (count, 1)), axis=1)

    chances = [settings.grayscale, settings.solarize, settings.invert, settings.posterize]
    applies = rng.random((count, len(EFFECTS))) < chances
    bits = rng.integers(1, 4, (count, len(EFFECTS)))  # only posterize takes an amount
    order = [
        np.where(strengths[jitter_order] > 0, jitter_order, SKIP),
        np.where(applies, np.arange(len(JITTERS), len(OPERATIONS)), SKIP),
    ]
    flips = rng.random(count) < settings.flip
    return Plan(draw_boxes(shapes, settings, rng, squashed), flips, np.hstack(order), np.hstack([jitter, bits]))


def augment_in_pieces(groups: Sequence[Crops], plan: Plan, size: int) -> Tensor:
    """A CPU's route to float32 `(B, 3, size, size)` in [0, 1]."""
    images, step = torch.empty(len(plan.order), 3, size, size, dtype=torch.float32), max(1, CPU_PIXELS // size**2)
    for crops in groups:
        for part in (slice(start, start + step) for start in range(0, len(crops.rows), step)):
            rows = crops.rows[part].numpy()
            changes = [
                Change(function, torch.from_numpy(chosen), (torch.from_numpy(amounts).float(),))
                for function, chosen, (amounts,) in _stage_by_stage(plan.order[rows], plan.amounts[rows])
            ]
            images[rows] = apply_changes(crops.resized(part), changes)
    return images


def augment_at_once(groups: Sequence[Crops], colours: Sequence[Change]) -> Tensor:
    """A GPU's route to the same images, given the plan's `merged_colours`."""
    images, *others = (crops.resized() for crops in groups)
    if others:
        images = torch.cat([images, *others])
        images = torch.empty_like(images).index_copy_(0, torch.cat([crops.rows for crops in groups]), images)
    return apply_changes(images, colours)


def merged_colours(plan: Plan) -> list[Change]:
    """The plan's colour changes in few steps, although each image has an order of its own.

    All hues turn in one step. The other jitters are linear maps, so one step serves any mix of them, and each image
    needs three such steps at most before its hue turns or after.
    """
    jitters, effects = np.hsplit(plan.order, [len(JITTERS)])
    turned = np.cumsum(jitters == HUE, axis=1) > 0
    before, after = np.where(turned, SKIP, jitters), np.where(turned & (jitters != HUE), jitters, SKIP)
    hue = [Change(color.hue, None, (per_image(plan.amounts[:, HUE]),))] if turned.any() else []
    return [
        *_linear(before, plan.amounts),
        *hue,
        *_linear(after, plan.amounts),
        *_stage_by_stage(effects, plan.amounts),
    ]


def _stage_by_stage(order: np.ndarray, amounts: np.ndarray) -> Iterator[Change]:
    for stage in order.T:
        for index in np.unique(stage[stage != SKIP]):
            rows = np.flatnonzero(stage == index)
            yield Change(OPERATIONS[index], rows, (per_image(amounts[rows, index]),))


def _linear(order: np.ndarray, amounts: np.ndarray) -> Iterator[Change]:
    for stage in order.T:
        if (stage != SKIP).any():
            kinds = stage[:, None, None]
            kept = np.where(kinds == SKIP, 1, amounts[np.arange(len(stage)), stage][:, None, None])
            grey = (1 - kept) * np.tile(color.LUMA, (3, 1))
            yield Change(
                color.linear, None, (kept * np.eye(3) + grey * (kinds == SATURATION), grey * (kinds == CONTRAST))
            )
