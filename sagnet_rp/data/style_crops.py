"""Batches of content and style crops for training a decoder. Each is a pure function of the seed and the step."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset
from torchvision.transforms.functional import to_tensor

from sagnet_rp.data.images import read_image
from sagnet_rp.errors import UserError


@dataclass(frozen=True)
class SquareImages:
    """Image files, each squeezed to a square of `side` px."""

    paths: Sequence[Path]
    side: int
    swap_channels: bool = False
    """Whether half of them have their R, G and B reordered."""

    def read(self, index: int) -> Image.Image:
        """The image at `index`, or the next readable one: a bad file among 80,000 should not end a day's training."""
        for offset in range(len(self.paths)):
            try:
                image = read_image(self.paths[(index + offset) % len(self.paths)])
            except UserError as error:
                warnings.warn(f"Skipped: {error}", stacklevel=1)
            else:
                image = image.resize((self.side, self.side), Image.Resampling.BILINEAR)
                return _swapped(image, index) if self.swap_channels else image
        raise UserError(f"None of the {len(self.paths)} images beside {self.paths[0]} can be read.")

    def spread(self, count: int) -> Iterator[Tensor]:
        """`count` whole images (3, side, side), from all over the list."""
        for place in range(count):
            yield to_tensor(self.read(place * len(self.paths) // count))

    def crops(self, count: int, side: int, random: np.random.Generator) -> Tensor:
        """Random crops of random images, (count, 3, side, side) in [0, 1]."""
        crops = []
        for index in random.integers(len(self.paths), size=count):
            left, top = random.integers(self.side - side + 1, size=2)
            crops.append(to_tensor(self.read(index).crop((left, top, left + side, top + side))))
        return torch.stack(crops)


def _swapped(image: Image.Image, index: int) -> Image.Image:
    """Half keep their order: 40% outright, and the sixth of the rest whose permutation changes nothing."""
    random, bands = np.random.default_rng(index), image.split()
    return image if random.random() < 0.4 else Image.merge("RGB", [bands[band] for band in random.permutation(3)])


@dataclass(frozen=True)
class CropBatches(Dataset[tuple[Tensor, Tensor]]):
    """Item i is step i's batch: content crops, and style crops or, with a `bank` of that many styles, its rows."""

    contents: SquareImages
    styles: SquareImages
    batch_size: int
    sides: Sequence[int]
    bank: int
    seed: int

    def __getitem__(self, step: int) -> tuple[Tensor, Tensor]:
        random = np.random.default_rng([self.seed, step])
        side = int(random.choice(self.sides))
        contents = self.contents.crops(self.batch_size, side, random)
        if self.bank:
            return contents, torch.from_numpy(random.integers(self.bank, size=self.batch_size))
        return contents, self.styles.crops(self.batch_size, side, random)
