"""Reasons to doubt a run: from its settings before it starts, and from its validation afterwards."""

from collections.abc import Mapping, Sequence

from torch import Tensor

from sagnet_rp.settings.train import TrainSettings
from sagnet_rp.training.scores import domain_scores

FROZEN_NORM_RATE = 4e-4  # with Adam, DomainBed searches up to 3.2e-4, and a run at 1e-3 has collapsed
ABOVE_CHANCE = 0.15  # of the way from chance to a perfect score
ONE_CLASS = 0.98


def doubts_before(settings: TrainSettings) -> list[str]:
    optimizer, model, adaptation, doubts = settings.optimizer, settings.model, settings.adaptation, []
    if model.freeze_norm and optimizer.name != "sgd" and optimizer.lr > FROZEN_NORM_RATE:
        doubts.append(
            f"model.freeze_norm with {optimizer.name} at a rate of {optimizer.lr:g} can collapse to chance. "
            "Set --optimizer.lr 5e-5, as DomainBed does, or --model.freeze_norm false"
        )
    learns = model.sr.enabled or model.adversary.weight or settings.layers
    if adaptation and not (learns or adaptation.teacher or adaptation.labelled or adaptation.shots):
        doubts.append("Without SR, the adversary or a teacher, unlabelled pictures change batch-norm statistics alone")
    return doubts


def doubts_after(val: Mapping[str, Tensor], classes: Sequence[str]) -> list[str]:
    """From the sources' confusion matrices."""
    confusion = sum(val.values())
    assert isinstance(confusion, Tensor)
    present, predicted = int((confusion.sum(1) > 0).sum()), confusion.sum(0) / confusion.sum()
    balanced, chance = domain_scores(confusion)["balanced_accuracy"], 1 / present
    if present == 1 or balanced >= chance + ABOVE_CHANCE * (1 - chance):
        return []
    found = f"its balanced accuracy is {100 * balanced:.1f}%, where guessing gives {100 * chance:.1f}%"
    if predicted.max() >= ONE_CLASS:
        favourite = classes[int(predicted.argmax())]
        found = f"it predicts one class, {favourite!r}, for {predicted.max():.0%} of the pictures"
    return [f"The model is near chance on validation: {found}. Try a lower --optimizer.lr or more steps"]
