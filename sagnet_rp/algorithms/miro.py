"""Mutual information regularisation with an oracle, MIRO (Cha et al. 2022)."""

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from sagnet_rp.algorithms.base import Algorithm, Batch, Network
from sagnet_rp.algorithms.penalties import checked
from sagnet_rp.models.hooks import FeatureHooks
from sagnet_rp.models.split import STEM, find_cut
from sagnet_rp.settings.plugins import Choice

FIRST_VARIANCE, LEAST_VARIANCE = 0.1, 1e-5


class MIRO(Algorithm):
    """Holds each stage's features f near the starting network's f0, by mean((f - f0)² / v + log v) / 2.

    A variance v is learnt for each channel. `stages` are by default the stem, which is 0, and every later
    stride of a CNN or the end of each quarter of a ViT. It trains with frozen batch norm.
    """

    search: ClassVar = {"weight": Choice(1.0, 0.1, 0.01, 0.001)}
    rate_factor = 10.0
    version = 2
    start: nn.Module

    def __init__(self, backbone: Any, weight: float = 0.1, stages: Sequence[int] | int = ()) -> None:
        super().__init__()
        self.weight = checked("weight", weight)
        self.__dict__["start"] = backbone.eval().requires_grad_(False)  # unregistered, so that no checkpoint holds it
        self.hooks = FeatureHooks(backbone)
        stages = [stages] if isinstance(stages, int) else stages
        self.cuts = {n: find_cut(backbone, n, "algorithm.args.stages") for n in stages or _usual_stages(backbone)}
        raw = math.log(math.expm1(FIRST_VARIANCE - LEAST_VARIANCE))
        self.raw_variances = nn.ParameterList(torch.full((cut.channels,), raw) for cut in self.cuts.values())

    def forward(self, batch: Batch, network: Network) -> dict[str, Tensor]:
        with torch.no_grad(), network.autocast(), self.hooks.reading(self.cuts) as starts:
            self.start(batch.images)
        logits, _, stages = network(batch.images, stages=list(self.cuts))
        terms = []
        for stage, raw in zip(self.cuts, self.raw_variances, strict=True):
            squares = (stages[stage].to(raw.dtype) - starts[stage]).square().mean((0, 2, 3))
            variances = softplus(raw) + LEAST_VARIANCE
            terms.append((squares / variances + variances.log()).mean() / 2)
        return {"content": batch.cross_entropy(logits), "miro": self.weight * torch.stack(terms).sum()}

    def _apply(self, function: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self.start._apply(function)  # it follows to every device and type
        return super()._apply(function, recurse)


def _usual_stages(backbone: Any) -> list[int]:
    strides = sorted({stage["reduction"] for stage in getattr(backbone, "feature_info", [])})
    if len(strides) == 1:  # a ViT's blocks all have its patch's stride
        return sorted({STEM, *(math.ceil(len(backbone.feature_info) * quarter / 4) for quarter in (1, 2, 3, 4))})
    return [STEM, *strides[1:]]  # find_cut refuses a backbone without stages by name
