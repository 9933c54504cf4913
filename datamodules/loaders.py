"""The loaders that the modules share."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, DistributedSampler

from sagnet_rp.loading.batches import TrainingBatches
from sagnet_rp.loading.preprocessing import Preprocessing


class EpochNumbers(DistributedSampler[int]):
    """This process's batch numbers. They go on from epoch to epoch, so that no batch or augmentation comes twice."""

    def __init__(self, batches: int, processes: int, rank: int) -> None:
        super().__init__(range(batches), processes, rank, shuffle=False)  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[int]:
        first = self.epoch * self.total_size
        return iter(range(first + self.rank, first + self.total_size, self.num_replicas))


class TrainingLoader(DataLoader[Any]):
    """Augments each batch on the device, after the workers, if there are any, have read it."""

    def __init__(self, batches: TrainingBatches, numbers: EpochNumbers, device: torch.device) -> None:
        raw = batches.loader(numbers, device)
        super().__init__(raw.dataset, None, sampler=numbers, num_workers=raw.num_workers, pin_memory=raw.pin_memory)
        self.raw, self.batches, self.numbers, self.device = raw, batches, numbers, device

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor, Tensor]]:  # type: ignore[override]
        for raw in self.raw:
            yield self.batches.finish(raw, self.device)[:3]
        self.numbers.set_epoch(self.numbers.epoch + 1)  # for a loop that never sets it


@dataclass(frozen=True)
class EvaluationImages(Dataset[tuple[Tensor, int, int]]):
    """Files as evaluation sees them, each with two numbers."""

    rows: Sequence[tuple[str, int, int]]
    preprocessing: Preprocessing

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> tuple[Tensor, int, int]:
        path, first, second = self.rows[index]
        return self.preprocessing(path), first, second

    def loader(self, batch_size: int, workers: int) -> DataLoader[Any]:
        return DataLoader(self, batch_size, num_workers=min(workers, os.cpu_count() or 1))
