"""Reasons to doubt a run, which show in its settings or in its validation scores."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from sagnet_rp.algorithms import load_algorithm
from sagnet_rp.errors import first_few
from sagnet_rp.evaluation.metrics import domain_scores, is_near_chance
from sagnet_rp.models.kinds import kind_of
from sagnet_rp.runs.held_out import ScoredSplit
from sagnet_rp.settings.train import TrainSettings

FROZEN_NORM_RATE = 4e-4  # with Adam, DomainBed searches up to 3.2e-4, and a run at 1e-3 has collapsed
TRANSFORMER_RATE = 2e-4  # DINOv2 has collapsed at 5e-4
ONE_CLASS = 0.98
MANY_COPIES = 0.05  # of a published list


def warnings_before(settings: TrainSettings) -> list[str]:
    """Return the warnings that the settings alone call for."""
    optimizer, model, adaptation = settings.optimizer, settings.model, settings.adaptation
    warnings = []
    if model.freeze_norm and optimizer.name != "sgd" and optimizer.lr > FROZEN_NORM_RATE:
        warnings.append(
            f"model.freeze_norm with {optimizer.name} at a rate of {optimizer.lr:g} can collapse to chance. "
            "Set --optimizer.lr 5e-5, as DomainBed does, or --model.freeze_norm false"
        )
    tunes_everything = model.weights == "pretrained" and model.tuning in ("full", "lp_ft")
    is_fast = tunes_everything and optimizer.name != "sgd" and optimizer.lr > TRANSFORMER_RATE
    if is_fast and kind_of(model.backbone, False) in ("transformer", "open_clip"):
        warnings.append(
            f"Fine-tuning a pretrained ViT at a rate of {optimizer.lr:g} can collapse to chance. "
            "Leave --optimizer.lr out, and it gets a transformer's rate"
        )
    if adaptation and not (adaptation.teacher or adaptation.labelled or adaptation.shots):
        changes_features = model.sr.enabled or model.adversary.weight or settings.layers
        is_shipped = settings.algorithm.class_name.isidentifier()
        if is_shipped and not changes_features and not load_algorithm(settings.algorithm).kind.uses_target:
            warnings.append("With this method, the target's unlabelled images change batch-norm statistics alone")
    return warnings


def warnings_after(val: Mapping[str, Tensor], classes: Sequence[str], frozen: bool = False) -> list[str]:
    """Return a warning if the sources' tallies on validation are near chance."""
    if not val:
        return []
    counts = torch.stack([*val.values()]).sum(0)
    _, labelled, predicted = counts
    present = int(labelled.count_nonzero())
    balanced = domain_scores(counts)["balanced_accuracy"]
    if present == 1 or not is_near_chance(balanced, 1 / present):
        return []

    finding = f"its balanced accuracy is {100 * balanced:.1f}%, where guessing gives {100 / present:.1f}%"
    shares = predicted / predicted.sum()
    if shares.max() >= ONE_CLASS:
        finding = f"it predicts one class, {classes[int(shares.argmax())]!r}, for {shares.max():.0%} of the images"
    advice = "the tuning lora, or more images" if frozen else "a lower --optimizer.lr or more steps"
    return [f"The model is near chance on validation: {finding}. Try {advice}"]


def warnings_of_copies(scored: ScoredSplit) -> list[str]:
    """Return a warning if a published list scores many copies of training images."""
    images = scored.split.val | scored.split.target
    many = [name for name, count in scored.copies.items() if count > MANY_COPIES * len(images[name])]
    if not many:
        return []
    return [f"Over {MANY_COPIES:.0%} of the scored images of {first_few(many)} are copies of training images"]
