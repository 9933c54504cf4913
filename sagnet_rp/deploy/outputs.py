"""What a model gives for pictures, in true float32: its logits, and the features that its classifier made them from."""

from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sagnet_rp.hardware import exact_float32
from sagnet_rp.models.backbones import classifier_of
from sagnet_rp.models.classifier import Classifier


class Outputs(NamedTuple):
    logits: Tensor
    features: Tensor
    """The classifier's input, `(N, D)`; D is 0 where they were not asked for."""


@exact_float32()
def outputs_of(model: Classifier, views: Iterable[Tensor], features: bool = False) -> Outputs:
    """For batches of `preprocessing.views`. The results are on the CPU."""
    taken: list[Tensor] = []

    def take(_: Any, inputs: tuple[Tensor, ...]) -> None:
        taken.append(inputs[0].flatten(1).to("cpu", copy=True))  # a class token is a view of all the tokens

    with classifier_of(model.backbone).register_forward_pre_hook(take) if features else nullcontext():
        logits = model.logits_of(views).cpu()
    return Outputs(logits, torch.cat(taken) if taken else logits.new_empty(len(logits), 0))
