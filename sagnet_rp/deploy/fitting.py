"""The three passes of `adapt`, and how far each step may go with the pictures at hand."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import torch
from torch import Tensor

from sagnet_rp.deploy.norm_statistics import blend_statistics, norm_layers
from sagnet_rp.deploy.pictures import look_at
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
UNEVEN, EVEN = 0.6, 0.85
MOST_OVERTURNED = 0.25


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


def fit_to_pictures(model: Classifier, files: Sequence[Path], calibration: Calibration | None) -> Fit:
    """Changes `model`. The files must come in no order of class."""
    norms, original = norm_layers(model), plain_weights(model)
    seen = first = look_at(model, files, "Labelling", features=not norms)
    oddities = calibration.oddities(first.logits, first.structures) if calibration else [None] * len(first.files)
    used = torch.tensor([oddity not in ("blank", "noise") for oddity in oddities], dtype=torch.bool)
    empty = compress(zip(first.files, oddities, strict=True), ~used)
    left_out = [*first.errors, *(f"{file}: {oddity}" for file, oddity in empty)]
    if not (count := int(used.sum())):
        raise UserError(f"no picture to adapt to: {first_few(left_out)}")
    expected = torch.tensor(calibration.class_shares if calibration else [1.0] * len(model.classes))
    even = evenness(first.logits[used], expected)
    steps = []

    if norms:
        early = count / (count + TRAINING_WEIGHT)
        shares = {layer: early * (1 if number < len(norms) / 2 else even) for number, layer in enumerate(norms)}
        views = model.preprocessing.views([*compress(first.files, used)], BATCH)
        blend_statistics(model, shares, track(views, "Measuring", math.ceil(count / BATCH)))
        steps.append(f"Batch-norm statistics moved {early:.0%} of the way in early layers, {early * even:.0%} in late.")
        seen = look_at(model, first.files, "Labelling again", features=True)
        if seen.errors:
            raise UserError(f"{first_few(seen.errors)}. It changed while it was being used")

    after = seen.logits
    share = PROTOTYPE_SHARE * even * count / (count + PROTOTYPE_PICTURES * len(model.classes))
    if share and count > 1 and classifier_of(model.backbone).bias is not None:
        after = fold_prototypes(model, seen.logits, seen.features, used, share)
        steps.append(f"Class prototypes have {share:.0%} of the say in the classifier.")
    if even < 1:
        steps.append("The pictures seem to be of few classes, so what could mistake that for a style was held back.")

    if not after.isfinite().all() or overturned(first.logits[used], after[used]) > MOST_OVERTURNED:
        model.load_state_dict(original)
        after, steps = first.logits, ["The model is unchanged: adapting overturned too many of its surest labels."]
    return Fit(first.files, first.logits, after, used, steps or ["The model is unchanged."], left_out)


def evenness(logits: Tensor, expected: Tensor) -> float:
    """1 where the predicted classes are about as mixed as `expected`, falling to 0 where a few take all.

    The statistics of such pictures describe their classes rather than their site.
    """
    classes = logits.shape[1]
    shares = logits.argmax(1).bincount(minlength=classes) / len(logits)
    expected = (expected / expected.sum()).clamp_min(0.1 / classes)
    divergence = float(torch.xlogy(shares, shares / expected).sum()) / math.log(max(classes, 2))
    return min(1.0, max(0.0, (1 - divergence - UNEVEN) / (EVEN - UNEVEN)))


def overturned(before: Tensor, after: Tensor) -> float:
    """The share of the surer half of the labels that changed."""
    surest = before.double().log_softmax(1).amax(1).argsort(descending=True)[: math.ceil(len(before) / 2)]
    return float((before.argmax(1) != after.argmax(1))[surest].float().mean())
