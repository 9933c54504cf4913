"""Training batches. Each, with its augmentation, is a pure function of the seed and its number."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from sagnet_rp.data.augment import Plan, augment, draw_plan
from sagnet_rp.data.dataset import Dataset as Files
from sagnet_rp.data.preprocessing import Preprocessing
from sagnet_rp.data.sampling import Sampler
from sagnet_rp.data.splits import Split
from sagnet_rp.data.store import ImageStore
from sagnet_rp.settings.data import DataSettings

STORED_SIDE = 256
CPU_PIXELS = 200_000  # augmenting about this many at a time keeps a CPU in its caches
SAMPLING, AUGMENTATION = 1, 2  # separate streams of random numbers


class Batch(NamedTuple):
    images: Tensor
    labels: Tensor
    domains: Tensor
    """Each image's source, numbered in sorted order."""
    number: int


@dataclass
class RawBatch:
    """A batch before augmentation: uint8 `(B, H, W, 3)`, padded to one size."""

    images: Tensor
    plan: Plan
    labels: Tensor
    domains: Tensor
    number: int


class TrainingBatches(Dataset[RawBatch]):
    """An equal share of each source in every batch. It holds no target image."""

    def __init__(
        self, files: Files, split: Split, settings: DataSettings, preprocessing: Preprocessing, seed: int
    ) -> None:
        self.settings, self.preprocessing, self.seed = settings, preprocessing, seed
        self.share = settings.per_domain * (settings.single_source_factor if len(split.train) == 1 else 1)
        self.stores = open_stores(files, split, settings)
        self.rows, self.labels, self.samplers = [], [], []
        number_of = {name: number for number, name in enumerate(files.classes)}
        for source, (domain, samples) in enumerate(split.train.items()):
            row_of = {sample: row for row, sample in enumerate(files.by_domain[domain])}
            self.rows.append(np.array([row_of[sample] for sample in samples]))
            self.labels.append(np.array([number_of[sample.label] for sample in samples]))
            self.samplers.append(Sampler(self.labels[-1], settings.balance_classes, seed, SAMPLING, source))

    def __getitem__(self, number: int) -> RawBatch:
        images, labels = [], []
        for source, sampler in enumerate(self.samplers):
            chosen = sampler.draw(number, self.share)
            images += [self.stores[source][row] for row in self.rows[source][chosen]]
            labels.append(self.labels[source][chosen])
        shapes = np.array([image.shape[:2] for image in images])
        plan = draw_plan(shapes, self.settings.augment, np.random.default_rng([self.seed, AUGMENTATION, number]))
        domains = torch.arange(len(self.stores)).repeat_interleave(self.share)
        return RawBatch(_pad_and_stack(images, shapes), plan, torch.from_numpy(np.concatenate(labels)), domains, number)

    def finish(self, raw: RawBatch, device: torch.device) -> Batch:
        """Move a batch to the device, and augment and normalise it there."""
        pixels, labels, domains = (part.to(device, non_blocking=True) for part in (raw.images, raw.labels, raw.domains))
        size = self.settings.size
        images = torch.empty(len(pixels), 3, size, size, device=device, memory_format=torch.channels_last)
        step = max(1, CPU_PIXELS // size**2) if device.type == "cpu" else len(pixels)
        with torch.autocast(device.type, enabled=False):
            for rows in (slice(start, start + step) for start in range(0, len(pixels), step)):
                images[rows] = self.preprocessing.normalize(augment(pixels[rows], raw.plan[rows], size))
        return Batch(images, labels, domains, raw.number)

    def loader(self, numbers: Iterable[int], device: torch.device) -> DataLoader[RawBatch]:
        """The batches of these numbers. The cache moves to a GPU if it takes under a quarter of the free memory."""
        cached = self.stores[0].pixels is not None
        fits = device.type == "cuda" and 4 * sum(s.nbytes for s in self.stores) < torch.cuda.mem_get_info(device)[0]
        for store in self.stores:
            if fits and store.pixels is not None:
                store.pixels = store.pixels.to(device)
        workers = 0 if cached else min(self.settings.workers, os.cpu_count() or 1)
        return DataLoader(self, batch_size=None, sampler=numbers, num_workers=workers)


def open_stores(files: Files, split: Split, settings: DataSettings) -> list[ImageStore]:
    """The sources' stores, ready to read. The targets' files are checked too, and then put aside."""
    side = max(STORED_SIDE, settings.size * STORED_SIDE // 224)
    for domain in split.target:
        ImageStore(files.by_domain[domain], side).verify()
    stores = [ImageStore(files.by_domain[domain], side) for domain in split.train]
    small = sum(store.nbytes for store in stores) <= settings.cache_limit_gb * 1e9
    for store in stores:
        if settings.cache == "disk" or (settings.cache == "auto" and small):
            store.cache()
        else:
            store.verify()
    return stores


def _pad_and_stack(images: list[Tensor], shapes: np.ndarray) -> Tensor:
    if (shapes == shapes[0]).all():
        return torch.stack(images)
    batch = images[0].new_zeros(len(images), *shapes.max(0), 3)
    for slot, image in zip(batch, images, strict=True):
        slot[: image.shape[0], : image.shape[1]] = image
    return batch
