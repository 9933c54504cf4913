"""DiWA (Ramé et al. 2022): the mean of the weights of several runs that began from the same ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from sagnet_rp.adaptation.batch_norm import blend_statistics, shuffled
from sagnet_rp.datasets.splits import Split, even_sample, members_of
from sagnet_rp.errors import UserError
from sagnet_rp.models.classifier import Classifier
from sagnet_rp.runs.stage import Stage

MEASURED = 1024  # training images that batch norm's statistics are taken from


@dataclass(frozen=True)
class DiWA(Stage):
    """Averages its parents' weights. Batch norm's statistics are measured again, unless training froze them."""

    parts = ("train",)

    def start(self, parents: Sequence[Classifier]) -> Classifier:
        first = parents[0]
        if len(parents) < 2:
            raise UserError("DiWA averages several runs, such as the draws of a --search, and was given one")
        if any((other.name, other.preprocessing) != (first.name, first.preprocessing) for other in parents):
            raise UserError("DiWA averages runs of one backbone and one preprocessing, and these differ")
        states = [parent.weights() for parent in parents]
        floating = [name for name, value in states[0].items() if value.is_floating_point()]
        first.load_weights({name: torch.stack([state[name] for state in states]).mean(0) for name in floating})
        first.encoder = None
        return first

    def __call__(self, model: Classifier, split: Split) -> tuple[Classifier, dict[str, Any]]:
        layers = [] if model.has_frozen_norm else model.batch_norms()
        samples = shuffled(even_sample(members_of(split.train), MEASURED))
        blend_statistics(model, dict.fromkeys(layers, 1.0), samples)
        return model, {"batch_norms": len(layers)}
