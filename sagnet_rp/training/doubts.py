"""Reasons to doubt a run: from its settings before it starts, and from its validation afterwards."""

from collections.abc import Mapping, Sequence

from torch import Tensor

from sagnet_rp.settings.train import TrainSettings
from sagnet_rp.training.scores import domain_scores

FROZEN_NORM_RATE = 4e-4  # with Adam, DomainBed searches up to 3.2e-4, and a run at 1e-3 has collapsed
VIT_RATE = 2e-4  # DINOv2 has collapsed at 5e-4
ABOVE_CHANCE = 0.15  # of the way from chance to a perfect score
ONE_CLASS = 0.98


def doubts_before(settings: TrainSettings) -> list[str]:
    optimizer, model, adaptation, doubts = settings.optimizer, settings.model, settings.adaptation, []
    if model.freeze_norm and optimizer.name != "sgd" and optimizer.lr > FROZEN_NORM_RATE:
        doubts.append(
            f"model.freeze_norm with {optimizer.name} at a rate of {optimizer.lr:g} can collapse to chance. "
            "Set --optimizer.lr 5e-5, as DomainBed does, or --model.freeze_norm false"
        )
    is_vit = model.backbone.startswith("vit") and model.weights == "pretrained" and model.tuning in ("full", "lp_ft")
    if is_vit and optimizer.name != "sgd" and optimizer.lr > VIT_RATE:
        doubts.append(
            f"Fine-tuning a pretrained ViT at a rate of {optimizer.lr:g} can collapse to chance. "
            "Add the overlay fine_tune, or start with custom_dinov2 or custom_clip"
        )
    learns = model.sr.enabled or model.adversary.weight or settings.layers
    if adaptation and not (learns or adaptation.teacher or adaptation.labelled or adaptation.shots):
        doubts.append("Without SR, the adversary or a teacher, unlabelled pictures change batch-norm statistics alone")
    return doubts


def is_near_chance(balanced_accuracy: float, chance: float) -> bool:
    return balanced_accuracy < chance + ABOVE_CHANCE * (1 - chance)


def doubts_after(val: Mapping[str, Tensor], classes: Sequence[str], frozen: bool = False) -> list[str]:
    """From the sources' confusion matrices."""
    confusion = sum(val.values())
    assert isinstance(confusion, Tensor)
    present, predicted = int((confusion.sum(1) > 0).sum()), confusion.sum(0) / confusion.sum()
    balanced, chance = domain_scores(confusion)["balanced_accuracy"], 1 / present
    if present == 1 or not is_near_chance(balanced, chance):
        return []
    found = f"its balanced accuracy is {100 * balanced:.1f}%, where guessing gives {100 * chance:.1f}%"
    if predicted.max() >= ONE_CLASS:
        favourite = classes[int(predicted.argmax())]
        found = f"it predicts one class, {favourite!r}, for {predicted.max():.0%} of the pictures"
    advice = "the overlay lora, or more pictures" if frozen else "a lower --optimizer.lr or more steps"
    return [f"The model is near chance on validation: {found}. Try {advice}"]
