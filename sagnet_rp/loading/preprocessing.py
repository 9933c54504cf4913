"""From an image to a network's input, the same in validation, evaluation, prediction and export."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import avg_pool2d
from torchvision.transforms.functional import InterpolationMode, center_crop, resize

from sagnet_rp.files.depth import tell_if_dim
from sagnet_rp.files.images import read_image, upright_rgb
from sagnet_rp.files.threads import read_each
from sagnet_rp.loading.augment.turns import spread, turn
from sagnet_rp.settings.data import DataSettings

BATCH_PIXELS = 16_000_000


@dataclass(frozen=True)
class Preprocessing:
    """Call it on a file or a Pillow image for a normalised `(3, size, size)` tensor."""

    size: int
    crop: float | None
    """The shorter side goes to floor(size / crop) and the centre is kept. None resizes straight to a square."""
    mean: tuple[float, ...]
    std: tuple[float, ...]
    interpolation: Literal["bilinear", "bicubic"] = "bilinear"
    value_range: tuple[float, float] | None = None
    """The values that are black and white in an image of more than 8 bits."""
    tolerate_truncated: bool = False
    view_count: int = 1
    """The model averages this many versions of its input, which `symmetry` and `zoom` allow."""
    symmetry: str = "none"
    zoom: tuple[float, float] = (1, 1)

    @classmethod
    def from_settings(cls, settings: DataSettings, pretrained_cfg: Mapping[str, Any]) -> Self:
        """For a run on a backbone with this timm configuration."""
        bicubic = settings.resize == "own" and pretrained_cfg.get("interpolation") == "bicubic"
        return cls(
            settings.size,
            settings.eval_crop,
            tuple(pretrained_cfg["mean"]),
            tuple(pretrained_cfg["std"]),
            "bicubic" if bicubic else "bilinear",
            settings.value_range,
            settings.broken == "tolerate",
            settings.views,
            settings.symmetry,
            settings.zoom,
        )

    def __call__(self, image: Image.Image | Path | str) -> Tensor:
        return self.to_input(self.pixels(image)[None])[0]

    @property
    def shorter_side(self) -> int:
        return int(self.size / (self.crop or 1))

    def pixels(self, image: Image.Image | Path | str) -> Tensor:
        """Return the image as uint8 `(size, size, 3)`, resized by Pillow."""
        if isinstance(image, Image.Image):
            upright = upright_rgb(image, self.value_range)
        else:
            upright = tell_if_dim(read_image(Path(image), self.value_range, self.tolerate_truncated), image)
        sides = [self.size] * 2 if self.crop is None else [self.shorter_side]
        upright = resize(upright, sides, InterpolationMode(self.interpolation))
        return torch.from_numpy(np.array(center_crop(upright, [self.size] * 2)))

    @property
    def view_matrices(self) -> list[list[list[float]]]:
        return spread(self.view_count, self.symmetry, self.zoom).tolist() if self.view_count > 1 else []

    def turned(self, images: Tensor) -> Tensor:
        """`(B, 3, S, S)` as `(B * view_count, 3, S, S)`, image by image."""
        if self.view_count == 1:
            return images
        maps = images.new_tensor(self.view_matrices).repeat(images.shape[0], 1, 1)
        return turn(images[:, None].expand(-1, self.view_count, -1, -1, -1).flatten(0, 1), maps)

    def at_once(self, wanted: int) -> int:
        """Large inputs go in smaller batches."""
        return max(1, min(wanted, BATCH_PIXELS // self.size**2) // self.view_count)

    def batches(self, paths: Sequence[Path | str], batch_size: int = 64) -> Iterator[Tensor]:
        """Yield batches of `pixels`, which are read on several threads."""
        images = read_each(self.pixels, paths)
        while batch := list(islice(images, self.at_once(batch_size))):
            yield torch.stack(batch)

    def to_input(self, pixels: Tensor) -> Tensor:
        """Return uint8 `(B, H, W, 3)` as normalised `(B, 3, H, W)`, channels last."""
        return self.normalize(pixels.permute(0, 3, 1, 2) / 255)

    def normalize(self, images: Tensor) -> Tensor:
        """Of images `(B, 3, H, W)` in [0, 1]."""
        mean, std = torch.tensor([self.mean, self.std]).to(images.device, non_blocking=True)[..., None, None]
        return (images - mean).div_(std)


CELLS = 16  # about, on a side; coarse enough that resizing and compression leave the cells of noise independent


def structure(pixels: Tensor) -> Tensor:
    """Return the contrast and the coherence, `(B, 2)`, of uint8 images `(B, H, W, 3)`.

    Contrast is the largest standard deviation of a channel, in grey levels, and is near 0 for a blank frame.
    Coherence is the correlation between neighbouring cells of a grid of mean colours, and is near 0 for noise.
    """
    images = pixels.permute(0, 3, 1, 2).contiguous().float()
    cells = avg_pool2d(images, max(1, round(pixels.shape[1] / CELLS)))  # cells that overlapped would correlate
    cells = cells - cells.mean((2, 3), keepdim=True)
    pairs = (cells[..., 1:] * cells[..., :-1]).mean((1, 2, 3)) + (cells[:, :, 1:] * cells[:, :, :-1]).mean((1, 2, 3))
    coherence = pairs / (2 * cells.square().mean((1, 2, 3))).clamp_min(1e-9)
    return torch.stack([images.std((2, 3)).amax(1), coherence], 1)
