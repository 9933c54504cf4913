"""Settings of training augmentation."""

from typing import Annotated, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveFloat,
    model_validator,
)

from sagnet_rp.settings.base import Settings, Share


class AugmentSettings(Settings):
    """Training augmentation, in the order of application. Zero turns one off."""

    crop_scale: tuple[Share, Share] = (0.5, 1.0)
    """Range of the share of an image's area that the random crop keeps; 1 1 keeps the whole image."""
    crop_ratio: tuple[PositiveFloat, PositiveFloat] = (3 / 4, 4 / 3)
    """Range of the crop's width over its height."""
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

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        for name, (low, high) in {"crop_scale": self.crop_scale, "crop_ratio": self.crop_ratio}.items():
            if not 0 < low <= high:
                raise ValueError(f"{name} must be two positive numbers, the smaller first; got {low} {high}")
        return self
