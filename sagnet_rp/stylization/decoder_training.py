"""The Lightning module that trains a decoder, and its batches, each a pure function of the seed and the step."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from PIL import Image
from pytorch_lightning.loggers import TensorBoardLogger
from torch import Tensor
from torch.nn.functional import mse_loss
from torch.utils.data import Dataset
from torchvision.transforms.functional import to_tensor
from torchvision.utils import make_grid

from sagnet_rp.errors import UserError
from sagnet_rp.files.images import read_image
from sagnet_rp.hardware import exact_float32
from sagnet_rp.settings.decoder import AdamSettings, DecoderSettings
from sagnet_rp.stylization.objectives import Levels, Objective, palette, total_variation
from sagnet_rp.stylization.vgg import Encoder

DROP_FACTOR = 0.3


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


def rate_factor(step: int, steps: int, adam: AdamSettings) -> float:
    """The learning rate at `step`, as a share of its peak."""
    warmup = min(1.0, (step + 1) / max(adam.warmup, 1))
    cooldown = min(1.0, (steps - step) / max(adam.cooldown_share * steps, 1))
    drops = sum(step >= drop for drop in adam.drops)
    return warmup * cooldown * DROP_FACTOR**drops / (1 + adam.decay * step)


class DecoderTraining(pl.LightningModule):
    """Fits `objective.network` behind a frozen encoder.

    A batch is `(content images, styles)`. The styles are images too, or rows of the bank once `fill_bank` has run.
    `samples` are content and style images whose stylizations go to TensorBoard.
    """

    def __init__(
        self, encoder: Encoder, objective: Objective, settings: DecoderSettings, samples: tuple[Tensor, Tensor]
    ) -> None:
        super().__init__()
        self.encoder, self.objective, self.settings, self.samples = encoder, objective, settings, samples
        self.bank: Levels = []
        self.palettes = torch.empty(0)

    def encode(self, images: Tensor) -> Levels:
        return self.encoder(images, self.objective.depth)

    @exact_float32()
    def fill_bank(self, styles: Iterable[Tensor]) -> None:
        """Condense whole style images (3, H, W) once, which saves a pass through the encoder at every step."""
        images = (image[None].to(self.device) for image in styles)
        rows = [(palette(image), *self._condensed(self.encode(image))) for image in images]
        self.palettes, *self.bank = (torch.cat(column) for column in zip(*rows, strict=True))

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        images, styles = batch
        weights = self.settings.loss
        if self.global_step < weights.reconstruct_share * self.settings.steps:
            content = self.encode(images)
            terms = {"reconstruct": mse_loss(self.objective(content, content), images)}
        else:
            terms = self.losses(images, styles)
        loss = torch.stack([getattr(weights, name) * term for name, term in terms.items()]).sum()
        self.log_dict({f"loss/{name}": term for name, term in terms.items()})
        self.log("loss/total", loss)
        return loss

    def losses(self, images: Tensor, styles: Tensor) -> dict[str, Tensor]:
        """Each term, unweighted, under the name of its weight in the settings."""
        content = self.encode(images)
        style = self._style_levels(styles, content)
        stylized = self.objective(content, style)
        output = self.encode(stylized)
        own = self.settings.loss.self_styled
        palettes = self.palettes[styles] if self.bank else palette(styles)
        terms = {
            "content": self.objective.content_loss(output, content, style),
            "style": self.objective.style_loss(output, style),
            "colour": mse_loss(palette(stylized), torch.cat([palette(images)[:own], palettes[own:]])),
            "smoothness": total_variation(stylized),
        }
        if own:
            terms["pixel"] = mse_loss(stylized[:own], images[:own])
        return terms

    def _style_levels(self, styles: Tensor, content: Levels) -> Levels:
        """The batch's styles, of which the first few are the content images themselves."""
        count = self.settings.loss.self_styled
        if count == len(styles):
            return content
        drawn = [level[styles[count:]] for level in self.bank] if self.bank else self.encode(styles[count:])
        if count == 0:
            return drawn
        own = [level[:count] for level in content]
        own = self._condensed(own) if self.bank else own
        return [torch.cat(parts) for parts in zip(own, drawn, strict=True)]

    def _condensed(self, levels: Levels) -> Levels:
        return [self.objective.condense(level) for level in levels]

    @property
    def save_is_due(self) -> bool:
        return self.global_step % self.settings.save_every == 0 or self.global_step == self.settings.steps

    def on_train_batch_end(self, *_: Any) -> None:
        if self.save_is_due and isinstance(self.logger, TensorBoardLogger):
            self.logger.experiment.add_image("content, style, stylized", self.sample_grid(), self.global_step)

    @torch.no_grad()
    def sample_grid(self) -> Tensor:
        content, style = (images.to(self.device) for images in self.samples)
        stylized = self.objective(self.encode(content), self.encode(style)).clamp(0, 1)
        return make_grid(torch.cat([content, style, stylized]), nrow=len(content))

    def configure_optimizers(self) -> Any:
        adam, steps = self.settings.adam, self.settings.steps
        optimizer = torch.optim.Adam(self.objective.parameters(), adam.lr, adam.betas, fused=True)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: rate_factor(step, steps, adam))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        if self.settings.adam.clip:
            torch.nn.utils.clip_grad_norm_(self.objective.parameters(), self.settings.adam.clip)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["state_dict"] = self.objective.state_dict(prefix="objective.")  # the encoder is 80 MB, and frozen

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["state_dict"] |= self.encoder.state_dict(prefix="encoder.")
