"""The three passes of `adapt`, and how far each step may go with the pictures at hand."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import torch
from torch import Tensor, nn

from sagnet_rp.deploy.norm_statistics import blend_statistics, norm_layers
from sagnet_rp.deploy.pictures import Seen, look_at
from sagnet_rp.deploy.prototypes import fold_prototypes
from sagnet_rp.errors import UserError, first_few
from sagnet_rp.files.progress import track
from sagnet_rp.models.backbones import classifier_of
from sagnet_rp.models.classifier import Classifier, plain_weights
from sagnet_rp.training.calibration import Calibration
from sagnet_rp.training.scoring import BATCH

TRAINING_WEIGHT = 16  # the statistics of training count for this many pictures (Schneider et al. 2020)
PROTOTYPE_SHARE = 0.5
PROTOTYPE_PICTURES = 5  # with this many a class, prototypes have half of their share
UNEVEN, EVEN = 0.7, 0.9
FEW_CLASSES = 0.5  # below this evenness, late statistics would describe the classes and not the site
TOLERANCE = 0.1  # the share of the margin that new statistics may cost, where the classes look even


@dataclass(frozen=True)
class Fit:
    """The readable files, with their logits before and after."""

    files: list[Path]
    before: Tensor
    after: Tensor
    used: Tensor
    """False for those that are blank or noise."""
    steps: list[str]
    left_out: list[str]


def fit_to_pictures(
    model: Classifier, files: Sequence[Path], calibration: Calibration | None, frozen_norm: bool = False
) -> Fit:
    """Changes `model`. The files must come in no order of class.

    With `frozen_norm`, the statistics never were those of the sources, so late layers would only be thrown off.
    """
    seen = first = look_at(model, files, "Labelling", features=True)
    oddities = calibration.oddities(first.logits, first.structures) if calibration else [None] * len(first.files)
    used = torch.tensor([oddity not in ("blank", "noise") for oddity in oddities], dtype=torch.bool)
    empty = compress(zip(first.files, oddities, strict=True), ~used)
    left_out = [*first.errors, *(f"{file}: {oddity}" for file, oddity in empty)]
    if not (count := int(used.sum())):
        raise UserError(f"no picture to adapt to: {first_few(left_out)}")
    expected = torch.tensor(calibration.class_shares if calibration else [1.0] * len(model.classes))
    steps, held_back, few_classes = [], False, False

    if norms := norm_layers(model):
        even = evenness(first.logits[used], expected)
        least = margin(first.logits[used]) * (1 - TOLERANCE * even)
        # Under a strong shift the margin is small already, and would not show the harm.
        few_classes = even < FEW_CLASSES
        tried = math.ceil(len(norms) / 2) if frozen_norm or few_classes else len(norms)
        seen, kept = _fit_statistics(model, norms, tried, first, used, least)
        held_back = kept < tried
        steps.append(f"{kept} of {len(norms)} batch norms took new statistics.")

    after, share = seen.logits, prototype_share(seen.logits[used], expected)
    if held_back:
        steps.append("Going further made the model less sure, as pictures of few classes do, and was undone.")
    elif few_classes or not share:
        steps.append("The pictures seem to be of few classes, so the classifier is unchanged.")
    elif count > 1 and classifier_of(model.backbone).bias is not None:
        after = fold_prototypes(model, seen.logits, seen.features, used, share)
        steps.append(f"Class prototypes have {share:.0%} of the say in the classifier.")
    return Fit(first.files, first.logits, after, used, steps, left_out)


def _fit_statistics(
    model: Classifier, norms: Sequence[nn.Module], kept: int, first: Seen, used: Tensor, least: float
) -> tuple[Seen, int]:
    """Adapts the first `kept` layers, or else the early half, or none: the first that leaves the margin at `least`.

    Statistics of pictures of few classes describe those classes, most of all in late layers, and taking them out
    shrinks the margin. No layer's statistics depend on later ones, so undoing those takes no further pass.
    """
    files, early = [*compress(first.files, used)], math.ceil(len(norms) / 2)
    trained = [plain_weights(layer) for layer in norms]

    def restore(start: int) -> int:
        for layer, state in zip(norms[start:], trained[start:], strict=True):
            layer.load_state_dict(state)
        return start

    views = track(model.preprocessing.views(files, BATCH), "Measuring", math.ceil(len(files) / BATCH))
    logits = blend_statistics(model, norms[:kept], len(files) / (len(files) + TRAINING_WEIGHT), views)
    if not margin(logits) >= least:
        kept = restore(early)
    seen = look_at(model, first.files, "Labelling again", features=True)
    if seen.errors:
        raise UserError(f"{first_few(seen.errors)}. It changed while it was being used")
    return (seen, kept) if margin(seen.logits[used]) >= least else (first, restore(0))


def prototype_share(logits: Tensor, expected: Tensor) -> float:
    """Prototypes would split a large class, and are noisy with few pictures."""
    count, classes = logits.shape
    return PROTOTYPE_SHARE * evenness(logits, expected) * count / (count + PROTOTYPE_PICTURES * classes)


def margin(logits: Tensor) -> float:
    """The mean lead of a picture's largest logit over its mean logit."""
    return float((logits.amax(1) - logits.mean(1)).mean())


def evenness(logits: Tensor, expected: Tensor) -> float:
    """1 where the predicted classes are about as mixed as `expected`, falling to 0 where a few take all."""
    classes = logits.shape[1]
    shares = logits.argmax(1).bincount(minlength=classes) / len(logits)
    expected = (expected / expected.sum()).clamp_min(0.1 / classes)
    divergence = float(torch.xlogy(shares, shares / expected).sum()) / math.log(max(classes, 2))
    return min(1.0, max(0.0, (1 - divergence - UNEVEN) / (EVEN - UNEVEN)))
