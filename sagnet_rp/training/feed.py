"""Training batches, as Lightning asks for them."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import torch
from pytorch_lightning import LightningDataModule
from torch.utils.data import DataLoader

from sagnet_rp.data.batches import Batch, RawBatch, TrainingBatches


class TrainingData(LightningDataModule):
    """Processes take turns at one endless sequence of batches, which a resumed run enters at its restored step."""

    def __init__(self, batches: TrainingBatches) -> None:
        super().__init__()
        self.batches = batches

    def train_dataloader(self) -> DataLoader[RawBatch]:
        trainer = self.trainer
        assert trainer
        done = trainer.global_step * trainer.accumulate_grad_batches * trainer.world_size
        return self.batches.loader(
            _Numbers(done + trainer.global_rank, trainer.world_size), trainer.strategy.root_device
        )

    def transfer_batch_to_device(self, batch: RawBatch, device: torch.device, dataloader_idx: int) -> Batch:
        return self.batches.finish(batch, device)


@dataclass(frozen=True)
class _Numbers:
    """It has no length, so Lightning sees one endless epoch; and it can be iterated afresh, which Lightning does."""

    first: int
    step: int

    def __iter__(self) -> Iterator[int]:
        return count(self.first, self.step)
