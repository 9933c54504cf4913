"""Training batches, as Lightning asks for them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor

from sagnet_rp.data.batches import TrainingBatches
from sagnet_rp.training.adaptation.guests import GuestBatches, Guests


class BatchWithGuests(NamedTuple):
    images: Tensor
    labels: Tensor
    domains: Tensor
    number: int
    guests: Guests


class TrainingData(LightningDataModule):
    """Processes take turns at one endless sequence of batches, which a resumed run enters at its restored step."""

    def __init__(self, batches: TrainingBatches, guests: GuestBatches | None = None) -> None:
        super().__init__()
        self.batches, self.guests = batches, guests

    def train_dataloader(self) -> Iterable[Any]:
        trainer = self.trainer
        assert trainer
        per_step = trainer.accumulate_grad_batches * trainer.world_size
        numbers = _Numbers(trainer.global_step * per_step + trainer.global_rank, trainer.world_size)
        asked = numbers, trainer.strategy.root_device, trainer.max_steps * per_step
        loader = self.batches.loader(*asked)
        return _Pairs(loader, self.guests.loader(*asked)) if self.guests else loader

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        if not self.guests:
            return self.batches.finish(batch, device)
        return BatchWithGuests(*self.batches.finish(batch[0], device), self.guests.finish(batch[1], device))


@dataclass(frozen=True)
class _Numbers:
    """It has no length, so Lightning sees one endless epoch; and it can be iterated afresh, which Lightning does."""

    first: int
    step: int

    def __iter__(self) -> Iterator[int]:
        return count(self.first, self.step)


class _Pairs:
    def __init__(self, *loaders: Iterable[Any]) -> None:
        self.loaders = loaders

    def __iter__(self) -> Iterator[Any]:
        return zip(*self.loaders, strict=True)
