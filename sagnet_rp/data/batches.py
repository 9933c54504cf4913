"""Training batches. Each, with its augmentation, is a pure function of the seed and its number."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from sagnet_rp.data.augment import Plan, augment_at_once, augment_in_pieces, draw_plan, merged_colours
from sagnet_rp.data.changes import Array, Change, apply_changes, draw_rows
from sagnet_rp.data.crops import Crops, axes, padded, similar_shapes
from sagnet_rp.data.dataset import Dataset as Files
from sagnet_rp.data.parcel import Parcel
from sagnet_rp.data.preprocessing import Preprocessing
from sagnet_rp.data.sampling import Sampler
from sagnet_rp.data.splits import Split
from sagnet_rp.data.store import DeviceStore, open_stores, stored_side
from sagnet_rp.data.textures import draw_fourier, draw_randconv
from sagnet_rp.data.trivial import draw_trivial
from sagnet_rp.errors import UserError
from sagnet_rp.settings.data import DataSettings

SAMPLING, AUGMENTATION = 1, 2  # separate streams of random numbers
SIZE_STEP = 32
DOMAINBED_CROP_SCALE = (0.7, 1)

Stylize = Callable[[Tensor, int], Tensor]
"""Given images in [0, 1] and the batch's number, repaints each but the last in the style of the next."""


class Batch(NamedTuple):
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

    parcel: Parcel[_Contents]
    plan: Plan
    size: int
    number: int

    def pin_memory(self) -> Self:
        self.parcel.pin_memory()
        return self


class TrainingBatches(Dataset[RawBatch]):
    """An equal share of each source in every batch. It holds no target image."""

    def __init__(
        self,
        files: Files,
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
        self.share = settings.share(len(split.train))
        self.stores = open_stores(files, split, settings)
        self.on_device: DeviceStore | None = None
        self.rows, self.labels, self.samplers = [], [], []
        number_of = {name: number for number, name in enumerate(files.classes)}
        for source, (domain, samples) in enumerate(split.train.items()):
            row_of = {sample: row for row, sample in enumerate(files.by_domain[domain])}
            self.rows.append(np.array([row_of[sample] for sample in samples]))
            self.labels.append(np.array([number_of[sample.label] for sample in samples]))
            self.samplers.append(Sampler(self.labels[-1], settings.balance_classes, seed, SAMPLING, source))

    def __getitem__(self, number: int) -> RawBatch:
        return self.draw(number, self.settings.size)

    def draw(self, number: int, size: int) -> RawBatch:
        """The host's part of a batch whose images will be `size` x `size`."""
        chosen = [sampler.draw(number, self.share) for sampler in self.samplers]
        rows = np.concatenate([rows[picks] for rows, picks in zip(self.rows, chosen, strict=True)])
        labels = np.concatenate([labels[picks] for labels, picks in zip(self.labels, chosen, strict=True)])
        domains = np.arange(len(self.stores)).repeat(self.share)
        shapes = np.array([self.stores[source].shapes[row] for source, row in zip(domains, rows, strict=True)])

        augment, count, rng = self.settings.augment, len(rows), np.random.default_rng([self.seed, AUGMENTATION, number])
        plan = draw_plan(shapes, augment, rng, squashed=_crops_follow_aspect(self.settings))
        groups = []
        for group in similar_shapes(shapes, stored_side(self.settings)):
            down, across = axes(plan.boxes[group], plan.flips[group], shapes[group].max(0), size)
            groups.append(Crops(group, self._pixels(domains[group], rows[group]), down, across))

        for_style, for_fourier, for_trivial, for_randconv = rng.spawn(4)
        contents = _Contents(
            groups,
            merged_colours(plan),
            draw_rows(count, augment.stylized, for_style, partners=True),
            [
                draw_fourier(count, augment.fourier, for_fourier),
                *draw_trivial(count, augment.trivial, size, for_trivial),
            ],
            np.array(self.preprocessing.mean, float)[:, None, None],
            np.array(self.preprocessing.std, float)[:, None, None],
            draw_randconv(count, augment.randconv, for_randconv),
            labels,
            domains,
        )
        return RawBatch(Parcel(contents), plan, size, number)

    def _pixels(self, sources: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The images themselves, or where the device has them."""
        if self.on_device:
            return self.on_device.line_starts(sources, rows)
        return padded([self.stores[source][row].numpy() for source, row in zip(sources, rows, strict=True)])

    def finish(self, raw: RawBatch, device: torch.device) -> Batch:
        """Move a batch to the device, and augment and normalise it there."""
        sent = raw.parcel.open(device)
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
        return Batch(images, sent.labels, sent.domains, raw.number)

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


def _crops_follow_aspect(settings: DataSettings) -> bool:
    """Training squashes images as evaluation does. DomainBed's protocol does not, and is kept as it was published."""
    domainbed = settings.split == "domainbed" and settings.augment.crop_scale == DOMAINBED_CROP_SCALE
    return settings.eval_crop is None and not domainbed
