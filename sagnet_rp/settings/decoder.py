"""How `train-decoder` trains. The defaults are the published AdaIN recipe."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from sagnet_rp.settings.base import Seed, Settings, Share
from sagnet_rp.settings.data import check_batch

CropSide = Annotated[int, Field(ge=32, multiple_of=8)]
Beta = Annotated[float, Field(ge=0, lt=1)]


class CropSettings(Settings):
    """What a batch is made of."""

    batch_size: PositiveInt = 8
    """Content images in a batch."""
    resize: CropSide = 512
    """Images are first squeezed to a square of this side."""
    sides: tuple[CropSide, ...] = Field(default=(256,), min_length=1)
    """Sides of the random crops. Each batch draws one."""
    style_bank: NonNegativeInt = 0
    """Summarise this many whole style images once, instead of encoding style crops at every step. 0 is off."""
    swap_channels: bool = False
    """Reorder the R, G and B of about half the images, so that a small set has every hue."""

    @model_validator(mode="after")
    def _crops_fit(self) -> Self:
        check_batch(2 * self.batch_size, self.resize, "lower crops.batch_size or crops.resize")
        if max(self.sides) > self.resize:
            raise ValueError(f"a crop of {max(self.sides)} px does not fit in images resized to {self.resize} px")
        return self


class LossSettings(Settings):
    """The terms of the loss."""

    content: NonNegativeFloat = 1.0
    """Weight of the content loss, or of AdaAttN's local loss."""
    style: NonNegativeFloat = 10.0
    """Weight of the style loss, or of AdaAttN's global loss."""
    colour: NonNegativeFloat = 0.0
    """Weight of the squared difference between the output's colour statistics and the style's."""
    smoothness: NonNegativeFloat = 0.0
    """Weight of the output's total variation."""
    self_styled: NonNegativeInt = 0
    """Images of each batch that serve as their own style, and so should come back unchanged."""
    pixel: NonNegativeFloat = 0.0
    """Weight of those images' squared pixel error."""
    reconstruct_share: Share = 0.0
    """Share of the steps, at the start, that only reconstruct pixels."""
    reconstruct: NonNegativeFloat = 300.0
    """Weight of the squared pixel error in those steps."""


class AdamSettings(Settings):
    """The optimizer and its schedule."""

    lr: PositiveFloat = 1e-4
    """Peak learning rate."""
    betas: tuple[Beta, Beta] = (0.9, 0.999)
    """Adam's two decay rates."""
    decay: NonNegativeFloat = 5e-5
    """The rate is divided by 1 + decay x step."""
    drops: tuple[PositiveInt, ...] = ()
    """Steps at which the rate is multiplied by 0.3."""
    warmup: NonNegativeInt = 0
    """Steps over which the rate rises from zero."""
    cooldown_share: Share = 0.0
    """Share of the steps, at the end, over which the rate falls to zero."""
    clip: PositiveFloat | None = None
    """Largest gradient norm."""


class DecoderSettings(Settings):
    """A recipe for a decoder."""

    method: Literal["adain", "efdm", "adaattn"] = "adain"
    """The transfer that the decoder is trained for."""
    steps: PositiveInt = 160_000
    """Optimizer steps."""
    seed: Seed = 0
    """Decides the first weights and every batch."""
    crops: CropSettings = CropSettings()
    loss: LossSettings = LossSettings()
    adam: AdamSettings = AdamSettings()
    save_every: PositiveInt = 10_000
    """Steps between checkpoints, each with sample images in TensorBoard."""
    workers: NonNegativeInt = 4
    """Processes that read images."""
    device: str = "auto"
    """auto, cpu, cuda, cuda:1, ..."""
    precision: Literal["auto", "bf16", "float32"] = "auto"
    """auto takes bf16 where the hardware has it."""

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if self.loss.self_styled > self.crops.batch_size:
            raise ValueError(f"loss.self_styled is {self.loss.self_styled}, but a batch has {self.crops.batch_size}")
        if self.method == "adaattn" and self.crops.style_bank:
            raise ValueError("AdaAttN attends to a style's positions, so it needs crops.style_bank: 0")
        odd = [side for side in (self.crops.resize, *self.crops.sides) if side % 16]
        if self.method == "adaattn" and odd:
            raise ValueError(f"AdaAttN needs crops.resize and crops.sides in multiples of 16, not {odd[0]}")
        return self
