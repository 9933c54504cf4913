"""The basic augmentation of a batch: crop, flip and colour. Parameters are drawn on the host, one set an image.

There are two routes to the same pixels. A CPU takes a few images at a time, which stay in its caches, and changes each
only as its plan says. A GPU takes the whole batch in as few operations as possible.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sagnet_rp.data import color
from sagnet_rp.data.changes import Change, apply_changes, per_image
from sagnet_rp.data.crops import Crops, draw_boxes
from sagnet_rp.settings.augment import AugmentSettings

JITTERS = (color.brightness, color.contrast, color.saturation, color.hue)
EFFECTS = (color.grayscale, color.solarize, color.invert, color.posterize)
OPERATIONS = (*JITTERS, *EFFECTS)
BRIGHTNESS, CONTRAST, SATURATION, HUE = range(len(JITTERS))
SKIP = -1
CPU_PIXELS = 200_000  # augmenting about this many at a time keeps a CPU in its caches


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
