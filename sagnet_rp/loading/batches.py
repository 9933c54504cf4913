"""Training batches. Each, with its augmentation, is a pure function of the seed and its number."""

import copy
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from sagnet_rp.datasets.splits import Split
from sagnet_rp.errors import UserError
from sagnet_rp.loading.augment.basic import (
    Crops,
    Plan,
    augment_at_once,
    augment_in_pieces,
    axes,
    draw_plan,
    merged_colours,
    padded,
    similar_shapes,
)
from sagnet_rp.loading.augment.changes import Array, Change, PackedArrays, apply_changes, draw_rows
from sagnet_rp.loading.augment.further import draw_fourier, draw_randconv, draw_trivial
from sagnet_rp.loading.augment.turns import draw_turns
from sagnet_rp.loading.preprocessing import Preprocessing
from sagnet_rp.loading.store import DeviceStore, open_stores, stored_side
from sagnet_rp.settings.data import DataSettings

SAMPLING, AUGMENTATION, SECOND_VIEW = 1, 2, 4  # separate streams of random numbers
SIZE_STEP = 32

Stylize = Callable[[Tensor, int], Tensor]
"""Given images in [0, 1] and the batch's number, repaints each but the last in the style of the next."""


@lru_cache(maxsize=64)
def _permutation(count: int, *seed: int) -> np.ndarray:
    return np.random.default_rng(seed).permutation(count)


class Sampler:
    """Goes through a source in shuffled passes, or, when `balanced`, draws a class and then one of its images."""

    def __init__(self, labels: np.ndarray, balanced: bool, *seed: int) -> None:
        self.count, self.balanced, self.seed = len(labels), balanced, seed
        self.by_class = np.argsort(labels, kind="stable")
        _, self.class_starts, self.class_sizes = np.unique(labels[self.by_class], return_index=True, return_counts=True)

    def draw(self, batch: int, size: int) -> np.ndarray:
        if self.balanced:
            rng = np.random.default_rng([*self.seed, batch])
            classes = rng.integers(len(self.class_sizes), size=size)
            return self.by_class[self.class_starts[classes] + rng.integers(self.class_sizes[classes])]
        places = (divmod(position, self.count) for position in range(batch * size, (batch + 1) * size))
        return np.array([_permutation(self.count, *self.seed, epoch)[place] for epoch, place in places])


class DrawnBatch(NamedTuple):
    images: Tensor
    labels: Tensor
    domains: Tensor
    """Each image's source, numbered in sorted order."""
    number: int


class _Contents(NamedTuple):
    """All that a device needs to make a batch, in the order of use."""

    groups: list[Crops]
    colours: list[Change]
    stylized_rows: Array
    extras: list[Change]
    mean: Array
    std: Array
    randconv: Change
    labels: Array
    domains: Array


@dataclass
class RawBatch:
    """A batch before augmentation, ready to go to a device in one upload."""

    packed: PackedArrays[_Contents]
    plan: Plan
    size: int
    number: int

    def pin_memory(self) -> Self:
        self.packed.pin_memory()
        return self


class TrainingBatches(Dataset[RawBatch]):
    """An equal share of each source in every batch. It holds no target image."""

    def __init__(
        self,
        split: Split,
        settings: DataSettings,
        preprocessing: Preprocessing,
        seed: int,
        stylize: Stylize | None = None,
    ) -> None:
        if settings.augment.stylized and not stylize:
            raise UserError("data.augment.stylized needs a stylizer, which only `train` builds: set it to 0 here")
        if (settings.augment.start_size or 0) > settings.size:
            raise UserError(f"data.augment.start_size must be at most data.size, which is {settings.size}")
        self.settings, self.preprocessing, self.seed, self.stylize = settings, preprocessing, seed, stylize
        self.stream = AUGMENTATION
        self.share = settings.share(len(split.train))
        self.stores = open_stores(split.sources, settings)
        self.on_device: DeviceStore | None = None
        self.rows, self.labels, self.samplers = [], [], []
        number_of = {name: number for number, name in enumerate(split.classes)}
        for source, (domain, samples) in enumerate(split.train.items()):
            row_of = {sample: row for row, sample in enumerate(split.sources[domain])}
            self.rows.append(np.array([row_of[sample] for sample in samples]))
            self.labels.append(np.array([number_of[sample.label] for sample in samples]))
            self.samplers.append(Sampler(self.labels[-1], settings.balance_classes, seed, SAMPLING, source))

    def again(self) -> Self:
        """The same images in each batch, under other draws of the augmentation."""
        other = copy.copy(self)
        other.stream = SECOND_VIEW
        return other

    def __getitem__(self, number: int) -> RawBatch:
        return self.draw(number, self.settings.size)

    def draw(self, number: int, size: int) -> RawBatch:
        """The host's part of a batch whose images will be `size` x `size`."""
        chosen = [sampler.draw(number, self.share) for sampler in self.samplers]
        rows = np.concatenate([rows[picks] for rows, picks in zip(self.rows, chosen, strict=True)])
        labels = np.concatenate([labels[picks] for labels, picks in zip(self.labels, chosen, strict=True)])
        domains = np.arange(len(self.stores)).repeat(self.share)
        shapes = np.array([self.stores[source].shapes[row] for source, row in zip(domains, rows, strict=True)])

        augment, count, rng = (
            self.settings.augmentation,
            len(rows),
            np.random.default_rng([self.seed, self.stream, number]),
        )
        plan = draw_plan(shapes, augment, rng, squashed=self.settings.squashes)
        groups = []
        for group in similar_shapes(shapes, stored_side(self.settings)):
            down, across = axes(plan.boxes[group], plan.flips[group], shapes[group].max(0), size)
            groups.append(Crops(group, self._pixels(domains[group], rows[group]), down, across))

        for_style, for_fourier, for_trivial, for_randconv, for_turns = rng.spawn(5)
        contents = _Contents(
            groups,
            merged_colours(plan),
            draw_rows(count, augment.stylized, for_style, partners=True),
            [
                *draw_turns(count, self.settings.symmetry, self.settings.zoom, for_turns),
                draw_fourier(count, augment.fourier, for_fourier),
                *draw_trivial(count, augment.trivial, size, for_trivial),
            ],
            np.array(self.preprocessing.mean, float)[:, None, None],
            np.array(self.preprocessing.std, float)[:, None, None],
            draw_randconv(count, augment.randconv, for_randconv),
            labels,
            domains,
        )
        return RawBatch(PackedArrays(contents), plan, size, number)

    def _pixels(self, sources: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The images themselves, or where the device has them."""
        if self.on_device:
            return self.on_device.line_starts(sources, rows)
        return padded([self.stores[source][row].numpy() for source, row in zip(sources, rows, strict=True)])

    def finish(self, raw: RawBatch, device: torch.device) -> DrawnBatch:
        """Move a batch to the device, and augment and normalise it there."""
        sent = raw.packed.open(device)
        groups = sent.groups
        if store := self.on_device:
            groups = [crops._replace(pixels=store.lines(crops.pixels, crops.across.source)) for crops in groups]
        with torch.autocast(device.type, enabled=False):
            if device.type == "cpu":
                images = augment_in_pieces(groups, raw.plan, raw.size)
            else:
                images = augment_at_once(groups, sent.colours)
            if self.stylize:
                images = apply_changes(images, [Change(self.stylize, sent.stylized_rows, (raw.number,))])
            images = apply_changes(images, sent.extras).sub_(sent.mean).div_(sent.std)
            images = apply_changes(images, [sent.randconv]).contiguous(memory_format=torch.channels_last)
        return DrawnBatch(images, sent.labels, sent.domains, raw.number)

    def loader(self, numbers: Iterable[int], device: torch.device, length: int = 0) -> DataLoader[RawBatch]:
        """The batches of these numbers. Given the run's `length` in batches, images grow from their `start_size`.

        The cache moves to a GPU if it takes under a quarter of the free memory.
        """
        cached, cuda = all(store.pixels is not None for store in self.stores), device.type == "cuda"
        if cached and cuda and 4 * sum(store.nbytes for store in self.stores) < torch.cuda.mem_get_info(device)[0]:
            self.on_device = self.on_device or DeviceStore(self.stores, device)
        workers = 0 if cached else min(self.settings.workers, os.cpu_count() or 1)
        return DataLoader(_Growing(self, length), None, sampler=numbers, num_workers=workers, pin_memory=cuda)


@dataclass(frozen=True)
class _Growing(Dataset[RawBatch]):
    """The batches of a run, each at the size that is due."""

    batches: TrainingBatches
    length: int

    def __getitem__(self, number: int) -> RawBatch:
        return self.batches.draw(number, size_due(self.batches.settings, number, self.length))


def size_due(settings: DataSettings, number: int, length: int) -> int:
    """Of `length` batches, each size below the full one gets an equal part of those before `full_size_from`."""
    size, augment = settings.size, settings.augment
    smaller, early = range(augment.start_size or size, size, SIZE_STEP), int(augment.full_size_from * length)
    return smaller[number * len(smaller) // early] if smaller and number < early else size
