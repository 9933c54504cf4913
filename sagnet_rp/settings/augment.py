"""Settings of training augmentation."""

from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveFloat,
    model_validator,
)

from sagnet_rp.settings.base import Settings, Share, UserPath
from sagnet_rp.settings.rp import RPSettings


class StylizerSettings(Settings):
    """The style transfer behind `data.augment.stylized`."""

    method: Literal["adain", "efdm"] = "adain"
    """What counts as style. adain: the features' means and deviations. efdm: their whole distribution."""
    rp: RPSettings | None = None
    """Match between random projections, with a fresh matrix for each batch: a preset's name, or none."""
    strength: Share = 1.0
    """0 rebuilds the image, and 1 is the full style."""
    encoder: UserPath | None = None
    """vgg_normalised.pth. By default it is downloaded."""
    decoder: UserPath | None = None
    """A decoder's file or run. By default AdaIN's public one is downloaded."""


class AugmentSettings(Settings):
    """Training augmentation, in the order of application. Zero turns one off."""

    crop_scale: tuple[Share, Share] = (0.5, 1.0)
    """Range of the share of an image's area that the random crop keeps; 1 1 keeps the whole image."""
    crop_ratio: tuple[PositiveFloat, PositiveFloat] = (3 / 4, 4 / 3)
    """Range of the crop's width over its height; where evaluation squashes the whole image, after that squashing."""
    flip: Share = 0.5
    """Probability of a horizontal flip."""
    brightness: NonNegativeFloat = 0.4
    """Colour jitter: brightness is scaled by 1 +- this."""
    contrast: NonNegativeFloat = 0.4
    """Colour jitter: contrast is scaled by 1 +- this."""
    saturation: NonNegativeFloat = 0.4
    """Colour jitter: saturation is scaled by 1 +- this."""
    hue: Annotated[float, Field(ge=0, le=0.5)] = 0.4
    """Colour jitter: hue turns by +- this share of the circle."""
    grayscale: Share = 0.0
    """Probability of dropping colour."""
    solarize: Share = 0.0
    """Probability of inverting the bright half of the values."""
    invert: Share = 0.0
    """Probability of the negative image."""
    posterize: Share = 0.0
    """Probability of keeping only 1 to 3 bits a channel."""
    stylized: Share = 0.0
    """Share of the images that are repainted in the style of another image of the batch."""
    stylizer: StylizerSettings = StylizerSettings()
    fourier: Share = 0.0
    """Share of the images whose Fourier amplitudes are blended with those of another image of the batch."""
    trivial: Share = 0.0
    """Share of the images that get one of TrivialAugment's 14 operations, at a random strength."""
    randconv: Share = 0.0
    """Share of the images that are blended with a random convolution of themselves (RandConv)."""
    start_size: Annotated[int, Field(ge=32)] | None = None
    """Train on images of this side at first, growing in steps of 32 pixels to data.size."""
    full_size_from: Share = 0.5
    """With start_size, the share of the run after which images have their full size."""

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        for name, (low, high) in {"crop_scale": self.crop_scale, "crop_ratio": self.crop_ratio}.items():
            if not 0 < low <= high:
                raise ValueError(f"{name} must be two positive numbers, the smaller first; got {low} {high}")
        return self
