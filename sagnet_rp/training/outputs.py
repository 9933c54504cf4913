"""What a model gives for pictures: its logits, and the features that its classifier made them from."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sagnet_rp.models.classifier import Classifier

CPU_PIXELS = 200_000  # with about this many in a pass, a CPU keeps the activations in its caches


class Outputs(NamedTuple):
    logits: Tensor
    features: Tensor
    """The classifier's input, `(N, D)`; D is 0 where they were not asked for."""


def classifier_of(model: Classifier) -> Any:
    """The last layer; the first of a distilled ViT's two."""
    found = model.backbone.get_classifier()
    return found[0] if isinstance(found, tuple) else found


@torch.no_grad()
def outputs_of(model: Classifier, views: Iterable[Tensor], features: bool = True) -> Outputs:
    """For batches of `preprocessing.views`, on the model's device."""
    taken: list[Tensor] = []

    def take(_: Any, inputs: tuple[Tensor, ...]) -> None:
        taken.append(inputs[0].flatten(1).clone())  # a class token is a view of all the tokens

    if next(model.parameters()).device.type == "cpu":
        most = max(4, CPU_PIXELS // model.preprocessing.size**2)
        views = (part for view in views for part in view.split(most))
    hook = classifier_of(model).register_forward_pre_hook(take) if features else None
    try:
        logits = model.logits_of(views)
    finally:
        if hook:
            hook.remove()
    return Outputs(logits, torch.cat(taken) if taken else logits.new_empty(len(logits), 0))
