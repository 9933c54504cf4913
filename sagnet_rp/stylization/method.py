"""What the four style transfer methods have in common, and the two that match relu4_1 and decode: AdaIN and EFDM."""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.nn import functional as F

from sagnet_rp.hardware import exact_float32
from sagnet_rp.matching import Matcher
from sagnet_rp.rp import RandomProjection
from sagnet_rp.stylization.vgg import Decoder, Encoder, Tiling

ENCODING = Tiling(inputs=(1,), outputs=(8,), halo=32)
DECODING = Tiling(inputs=(8,), outputs=(1,), halo=32)


@dataclass(frozen=True)
class Encoded:
    """An image as a method sees it. It can be used any number of times."""

    size: tuple[int, int]
    """The image's height and width."""
    features: Tensor
    """The (largest) map that RP projects."""
    rest: Any = None
    """Whatever else the method keeps."""


Blend = Sequence[tuple[Encoded, float]]
"""Styles, with weights that sum to 1."""


class Method(ABC):
    """Encodes images `(1, 3, H, W)` in [0, 1] of any size, and renders a content in some styles."""

    multiple: int
    """The networks take sides in multiples of this,"""
    smallest: int
    """and of at least this."""

    @exact_float32()
    def content(self, image: Tensor) -> Encoded:
        return Encoded((image.shape[2], image.shape[3]), *self.encode_content(self._padded(image)))

    @exact_float32()
    def style(self, image: Tensor) -> Encoded:
        return Encoded((image.shape[2], image.shape[3]), *self.encode_style(self._padded(image)))

    @exact_float32()
    def render(self, content: Encoded, styles: Blend, rp: RandomProjection | None, strength: float = 1) -> Tensor:
        """The stylized image at the content's size, not yet clamped. `strength` 0 only rebuilds the content."""
        height, width = content.size
        return self.transfer(content, styles, rp, strength)[..., :height, :width]

    @abstractmethod
    def encode_content(self, image: Tensor) -> tuple[Tensor, Any]:
        """The `features` and the `rest` of a padded image."""

    def encode_style(self, image: Tensor) -> tuple[Tensor, Any]:
        return self.encode_content(image)

    @abstractmethod
    def transfer(self, content: Encoded, styles: Blend, rp: RandomProjection | None, strength: float) -> Tensor: ...

    def _padded(self, image: Tensor) -> Tensor:
        down, across = (
            max(math.ceil(side / self.multiple) * self.multiple, self.smallest) - side for side in image.shape[2:]
        )
        return F.pad(image, (0, across, 0, down), mode="replicate") if down or across else image


def weighted_sum(terms: Iterable[tuple[Tensor, float]]) -> Tensor:
    """The sum of weight x tensor in float32, for weights that sum to 1. A lone term is passed on untouched."""
    total = None
    for tensor, weight in terms:
        if weight == 1:
            return tensor
        total = weight * tensor.float() if total is None else total.add_(tensor, alpha=weight)
    assert total is not None
    return total


def with_strength(styled: Iterable[tuple[Tensor, float]], plain: Tensor, strength: float) -> Tensor:
    """strength x (the styles' weighted sum) + (1 - strength) x plain. At strength 0, `styled` is not evaluated."""
    if strength == 0:
        return plain
    mixed = weighted_sum(styled)
    return mixed if strength == 1 else plain.float().lerp(mixed.float(), strength)


class MatchingMethod(Method):
    """Only the two networks run in tiles. The matcher and RP see the whole map, so a large image has no seams."""

    multiple = 1
    smallest = 9

    def __init__(self, encoder: Encoder, decoder: Decoder, matcher: Matcher) -> None:
        self.encoder, self.decoder, self.matcher = encoder, decoder, matcher

    def encode_content(self, image: Tensor) -> tuple[Tensor, None]:
        (features,) = ENCODING.run(lambda tile: deque(self.encoder.levels(tile, depth=4), maxlen=1), image)
        return features, None

    def transfer(self, content: Encoded, styles: Blend, rp: RandomProjection | None, strength: float) -> Tensor:
        styled = ((match(content.features, style.features, self.matcher, rp), weight) for style, weight in styles)
        target = with_strength(styled, content.features, strength)
        (image,) = DECODING.run(lambda tile: [self.decoder(tile)], target)
        return image


def match(content: Tensor, style: Tensor, matcher: Matcher, rp: RandomProjection | None) -> Tensor:
    return matcher(content, style) if rp is None else rp(content, style, matcher)
