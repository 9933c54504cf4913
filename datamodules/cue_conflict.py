"""The cue-conflict stimuli of Geirhos et al. 2019."""

from collections.abc import Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

from pytorch_lightning import LightningDataModule
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch.utils.data import DataLoader

from datamodules.loaders import EvaluationImages
from sagnet_rp.datasets.cue_conflict import Stimulus, find_stimuli
from sagnet_rp.loading.preprocessing import Preprocessing


class CueConflict(LightningDataModule):
    """Images with the shape of one category and the texture of another, for testing and prediction.

    The loaders give `(images, shapes, textures)`: images that are resized whole and normalised, and two positions in
    `classes`. Images whose shape and texture agree are left out, as shape bias leaves them out.

    Args:
        root: A folder of files named like `cat1-clock2.png`. Without one, the published set is downloaded.
        size: Side of the images, in pixels.
        mean: What is subtracted from each channel, of values from 0 to 1.
        std: What each channel is then divided by.
        batch_size: Images in a batch.
        workers: Processes that read them.
    """

    def __init__(
        self,
        root: str | PathLike[str] | None = None,
        *,
        size: int = 224,
        mean: Sequence[float] = IMAGENET_DEFAULT_MEAN,
        std: Sequence[float] = IMAGENET_DEFAULT_STD,
        batch_size: int = 64,
        workers: int = 4,
    ) -> None:
        super().__init__()
        self.root = None if root is None else Path(root).expanduser()
        self.preprocessing = Preprocessing(size, None, tuple(mean), tuple(std))
        self.batch_size, self.workers = batch_size, workers

    @cached_property
    def stimuli(self) -> list[Stimulus]:
        return [stimulus for stimulus in find_stimuli(self.root) if stimulus.conflicts]

    @cached_property
    def classes(self) -> list[str]:
        return sorted({name for stimulus in self.stimuli for name in (stimulus.shape, stimulus.texture)})

    def prepare_data(self) -> None:
        _ = self.stimuli

    def test_dataloader(self) -> DataLoader[Any]:
        number = self.classes.index
        rows = [(str(stimulus.path), number(stimulus.shape), number(stimulus.texture)) for stimulus in self.stimuli]
        return EvaluationImages(rows, self.preprocessing).loader(self.batch_size, self.workers)

    def predict_dataloader(self) -> DataLoader[Any]:
        return self.test_dataloader()
