"""Training augmentation for whole batches on any device. Parameters are drawn on the host, one set an image."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sagnet_rp.data import color
from sagnet_rp.settings.augment import AugmentSettings

JITTERS = (color.brightness, color.contrast, color.saturation, color.hue)
EFFECTS = (color.grayscale, color.solarize, color.invert, color.posterize)
OPERATIONS = (*JITTERS, *EFFECTS)
SKIP = -1
CROP_ATTEMPTS = 10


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

    def __getitem__(self, rows: slice) -> "Plan":
        return Plan(self.boxes[rows], self.flips[rows], self.order[rows], self.amounts[rows])


def draw_plan(shapes: np.ndarray, settings: AugmentSettings, rng: np.random.Generator) -> Plan:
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
    return Plan(_draw_boxes(shapes, settings, rng), flips, np.hstack(order), np.hstack([jitter, bits]))


def _draw_boxes(shapes: np.ndarray, settings: AugmentSettings, rng: np.random.Generator) -> np.ndarray:
    """The first of several attempts that fits; failing that, the largest central crop of an allowed ratio."""
    if settings.crop_scale[0] == 1:
        return np.hstack([np.zeros_like(shapes), shapes])
    attempts = (len(shapes), CROP_ATTEMPTS)
    area = shapes.prod(1, keepdims=True) * rng.uniform(*settings.crop_scale, attempts)
    low, high = np.log(settings.crop_ratio)
    ratio = np.exp(rng.uniform(low, high, attempts))
    sizes = np.rint(np.sqrt(np.stack([area / ratio, area * ratio], axis=-1))).astype(np.int64)
    fits = ((sizes > 0) & (sizes <= shapes[:, None])).all(-1)
    drawn = sizes[np.arange(len(shapes)), fits.argmax(1)]

    narrowest, widest = settings.crop_ratio
    central = np.rint(shapes[:, ::-1] * [1 / narrowest, widest]).clip(1, shapes).astype(np.int64)
    found = fits.any(1, keepdims=True)
    size = np.where(found, drawn, central)
    return np.hstack([np.where(found, rng.integers(shapes - size + 1), (shapes - size) // 2), size])


def augment(images: Tensor, plan: Plan, size: int) -> Tensor:
    """uint8 `(B, H, W, 3)`, padded to one size, to float32 `(B, 3, size, size)` in [0, 1]."""

    def put(values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(images.device, non_blocking=True)

    top, left, height, width = put(plan.boxes.astype(np.float32)).T
    rows = _resampling(top, height, images.shape[1], size)
    columns = _resampling(left, width, images.shape[2], size, put(plan.flips))
    planes = images.permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.contiguous_format)
    result = (rows[:, None] @ planes @ columns[:, None].mT).div_(255)

    amounts = put(plan.amounts.astype(np.float32))[..., None, None, None]
    for stage in plan.order.T:
        for index in np.unique(stage[stage != SKIP]):
            chosen = put(np.flatnonzero(stage == index))
            changed = OPERATIONS[index](result.index_select(0, chosen), amounts[chosen, index])
            result.index_copy_(0, chosen, changed)
    return result


def _resampling(start: Tensor, length: Tensor, source: int, size: int, mirror: Tensor | None = None) -> Tensor:
    """`(B, size, source)` matrices that crop one axis and resize it, bilinearly and with antialiasing."""
    scale = (length / size)[:, None]
    centres = (torch.arange(size, device=start.device) + 0.5) * scale
    if mirror is not None:
        centres = torch.where(mirror[:, None], centres.flip(1), centres)
    pixels = torch.arange(source, device=start.device) + 0.5 - start[:, None]
    pixels = pixels.masked_fill((pixels < 0) | (pixels > length[:, None]), torch.inf)
    weights = (centres[:, :, None] - pixels[:, None]).abs_().neg_().add_(scale.clamp(min=1)[:, None]).relu_()
    return weights.div_(weights.sum(-1, keepdim=True))
