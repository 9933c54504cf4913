"""Any folder or CSV of images from several domains."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from os import PathLike
from typing import Any, ClassVar

import torch
from pytorch_lightning import LightningDataModule
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch.utils.data import DataLoader

from datamodules.loaders import EpochNumbers, EvaluationImages, TrainingLoader
from sagnet_rp.datasets.benchmarks import open_dataset
from sagnet_rp.datasets.dataset import Dataset
from sagnet_rp.datasets.identity import with_measured_range
from sagnet_rp.datasets.splits import ByDomain, Split, members_of
from sagnet_rp.errors import UserError
from sagnet_rp.files.progress import notice
from sagnet_rp.loading.batches import TrainingBatches
from sagnet_rp.loading.preprocessing import Preprocessing
from sagnet_rp.runs.config import run_settings
from sagnet_rp.runs.held_out import ScoredSplit, honest_split
from sagnet_rp.runs.provenance import Provenance, images_of
from sagnet_rp.runs.result import counts_in_words


class DomainImages(LightningDataModule):
    """Trains and validates on the source domains, and tests on the held-out ones.

    Every loader gives `(images, labels, domains)`: normalised `(B, 3, size, size)` images, and positions in `classes`
    and in `domains`. A training batch has `per_domain` augmented images of each source, and an epoch has about as
    many images as the sources together.

    Args:
        root: A folder of `<domain>/<class>/` images in any known layout, or a CSV.
        config: A shipped config's name or a YAML file, of which the `data` group is used.
        seed: Seed of the batches and their augmentation.
        mean: What is subtracted from each channel, of values from 0 to 1.
        std: What each channel is then divided by.
        eval_batch_size: Images in a validation or test batch.
        **settings: Any setting under `data`, such as `target="sketch"`, `size=128` or `augment={"hue": 0}`.
    """

    benchmark: ClassVar[str | None] = None

    def __init__(
        self,
        root: str | PathLike[str] | None = None,
        *,
        config: str | PathLike[str] | None = None,
        seed: int = 0,
        mean: Sequence[float] = IMAGENET_DEFAULT_MEAN,
        std: Sequence[float] = IMAGENET_DEFAULT_STD,
        eval_batch_size: int = 64,
        **settings: Any,
    ) -> None:
        super().__init__()
        given = {f"data.{name}": value for name, value in (settings | ({"root": root} if root else {})).items()}
        given |= {"data.name": self.benchmark} if self.benchmark else {}
        usual = [self.benchmark] if self.benchmark else []
        self.settings = run_settings([config] if config else usual, given).data
        self.preprocessing = Preprocessing.from_settings(self.settings, {"mean": mean, "std": std})
        self.seed, self.eval_batch_size = seed, eval_batch_size

    @cached_property
    def files(self) -> Dataset:
        return open_dataset(self.settings)

    @cached_property
    def split(self) -> Split:
        """The files of `train`, `val` and `target`, each by domain. No copy of a training image is scored."""
        self.settings = with_measured_range(self.files, self.settings)
        self.preprocessing = replace(self.preprocessing, value_range=self.settings.value_range)
        split = honest_split(self.files, self.settings)
        images = images_of(split, self.settings)
        audit = ScoredSplit.of(split, Provenance.of(split, images), images)
        audit.require_images()
        for line in counts_in_words(audit.left_out, audit.copies):
            notice(line)
        return audit.split

    @property
    def classes(self) -> list[str]:
        return self.files.classes

    @property
    def domains(self) -> list[str]:
        """The sources, and then the targets."""
        return [*self.split.train, *self.split.target]

    def prepare_data(self) -> None:
        """Download the dataset if need be, and stop early at a mistake in it."""
        _ = self.split

    @cached_property
    def _batches(self) -> TrainingBatches:
        return TrainingBatches(self.split, self.settings, self.preprocessing, self.seed)

    def train_dataloader(self) -> TrainingLoader:
        trainer = self.trainer
        rank, processes = (trainer.global_rank, trainer.world_size) if trainer else (0, 1)
        count = -(-len(members_of(self.split.train)) // (self._batches.share * len(self.split.train)))
        numbers = EpochNumbers(count, processes, rank)
        numbers.set_epoch(trainer.current_epoch if trainer else 0)
        return TrainingLoader(self._batches, numbers, trainer.strategy.root_device if trainer else torch.device("cpu"))

    def val_dataloader(self) -> DataLoader[Any]:
        return self._loader(self.split.val)

    def test_dataloader(self) -> DataLoader[Any]:
        if not self.split.target:
            raise UserError(f"no domain is held out for testing: give `target`, one of {', '.join(self.domains)}")
        return self._loader(self.split.target)

    def predict_dataloader(self) -> DataLoader[Any]:
        return self.test_dataloader()

    def _loader(self, part: ByDomain) -> DataLoader[Any]:
        label_of, domain_of = ({name: n for n, name in enumerate(names)} for names in (self.classes, self.domains))
        rows = [(sample.path, label_of[sample.label], domain_of[sample.domain]) for sample in members_of(part)]
        return EvaluationImages(rows, self.preprocessing).loader(self.eval_batch_size, self.settings.workers)
