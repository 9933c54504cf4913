"""Content and style distances between pictures, in the features of the stylization's own VGG encoder."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from torch import Tensor
from torch.nn.functional import mse_loss

from sagnet_rp.matching import as_rows, moments


@dataclass(frozen=True)
class Summary:
    """What the distances need of one picture's relu1_1 to relu4_1."""

    deepest: Tensor
    moments: list[Tensor]
    """mu and sigma of each level in turn."""
    grams: list[Tensor]
    """F F^T / N of each level."""

    @classmethod
    def of(cls, levels: Sequence[Tensor]) -> Self:
        rows = [as_rows(level) for level in levels]
        statistics = [statistic for level in rows for statistic in moments(level)]
        return cls(rows[-1], statistics, [level @ level.mT / level.shape[-1] for level in rows])

    @property
    def normalised(self) -> Tensor:
        mean, std = self.moments[-2:]
        return (self.deepest - mean) / std


def distances(stylized: Summary, content: Summary, style: Summary) -> dict[str, float]:
    """Mean squared differences; lower is closer. The style may have any size.

    content: relu4_1 against the content's (Gatys et al. 2016).
    structure: the same with each channel normalised, which a change of contrast alone does not move.
    style: the channels' means and deviations against the style's, summed over levels (Huang and Belongie 2017).
    gram: the Gram matrices against the style's, summed over levels (Gatys et al. 2016).
    """
    return {
        "content": mse_loss(stylized.deepest, content.deepest).item(),
        "structure": mse_loss(stylized.normalised, content.normalised).item(),
        "style": _summed(stylized.moments, style.moments),
        "gram": _summed(stylized.grams, style.grams),
    }


def _summed(ours: Sequence[Tensor], theirs: Sequence[Tensor]) -> float:
    return sum(mse_loss(a, b).item() for a, b in zip(ours, theirs, strict=True))
