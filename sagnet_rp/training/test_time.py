"""Fitting a model to a new site without training: batch-norm statistics (Li et al. 2016), blended with those of
training, and class prototypes (after Liang et al. 2020), folded into the head.
"""

import math
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize
from torch.nn.modules.batchnorm import _BatchNorm

from sagnet_rp.datasets.dataset import Sample
from sagnet_rp.errors import UserError, first_few
from sagnet_rp.evaluation.calibration import Calibration, Inspection
from sagnet_rp.evaluation.predictions import Predictions, predictions_of
from sagnet_rp.models.backbones import classifier_of, classifiers
from sagnet_rp.models.classifier import Classifier, plain_weights
from sagnet_rp.training.site import UNCHANGED

TRAINING_WEIGHT = 16  # the statistics of training count for this many images (Schneider et al. 2020)
PROTOTYPE_SHARE = 0.5
PROTOTYPE_IMAGES = 5  # with this many a class, prototypes have half of their share
UNEVEN, EVEN = 0.7, 0.9
FEW_CLASSES = 0.5  # below this evenness, statistics would describe the classes and not the site
FEW_PREDICTED = (
    "The model puts most of the images into few classes, so it is unchanged. Either they are of few classes or it is "
    "far off at this site: --labels can tell, and can mend the latter."
)
TOLERANCE = 0.1  # the share of the margin that new statistics may cost, where the classes look even
ROUNDS = 5
OWN_WEIGHT = 2.0  # a class's own row of the classifier counts for this many images in its prototype


@dataclass(frozen=True)
class SiteImages:
    """The files that can be used, with a model's answers before it is adapted."""

    table: Predictions
    used: Tensor
    """False for those that are blank or noise."""
    left_out: list[str]

    @classmethod
    def of(cls, model: Classifier, files: Sequence[Path | str], calibration: Calibration | None) -> Self:
        looked = Inspection(model, files, "Labelling")
        oddities = calibration.oddities(looked.structures) if calibration else [None] * len(looked.samples)
        odd = [f"{sample.path}: {oddity}" for sample, oddity in zip(looked.samples, oddities, strict=True) if oddity]
        if all(oddities):
            raise UserError(f"no image to adapt to: {first_few([*looked.errors, *odd])}")
        return cls(looked.table, torch.tensor([oddity is None for oddity in oddities]), [*looked.errors, *odd])


def fit_to_images(
    model: Classifier,
    site: SiteImages,
    calibration: Calibration | None,
    frozen_norm: bool = False,
    cautious: bool = True,
) -> tuple[Predictions, list[str]]:
    """Changes `model`, and gives its new answers and what was done. The images must come in no order of class.

    With `frozen_norm`, the statistics never were those of the sources, so late layers would only be thrown off.
    A caller who has labels to judge the result by need not be `cautious`.
    """
    seen, used, steps = site.table, site.used, []
    expected = torch.tensor(calibration.class_shares if calibration else [1.0] * len(model.classes))
    even = evenness(seen.logits[used], expected)
    if cautious and even < FEW_CLASSES:
        return seen, [FEW_PREDICTED]

    if norms := norm_layers(model):
        encoder, precision, model.encoder, model.precision = model.encoder, model.precision, None, "float32"
        tried = math.ceil(len(norms) / 2) if frozen_norm else len(norms)
        least = margin(seen.logits[used]) * (1 - TOLERANCE * even)
        if not (changed := _fit_statistics(model, norms[:tried], seen, used, least if cautious else 0)):
            model.encoder, model.precision = encoder, precision
            return seen, ["New batch-norm statistics made the model less sure, as few classes do, so it is unchanged."]
        seen = changed
        steps.append(f"{tried} of {len(norms)} batch norms took new statistics.")

    share = prototype_share(seen.logits[used], expected)
    if share and used.sum() > 1 and classifier_of(model.backbone).bias is not None:
        seen = replace(seen, logits=fold_prototypes(model, seen.logits, seen.features, used, share))
        steps.append(f"Class prototypes have {share:.0%} of the say in the classifier.")
    return seen, steps or [UNCHANGED]


def _fit_statistics(
    model: Classifier, norms: Sequence[nn.Module], first: Predictions, used: Tensor, least: float
) -> Predictions | None:
    """Undone, and None, unless the margin stays at `least`.

    Statistics of images of few classes describe those classes, and taking them out shrinks the margin.
    """
    samples, trained = first[used].samples, [plain_weights(layer) for layer in norms]
    blend_statistics(model, norms, len(samples) / (len(samples) + TRAINING_WEIGHT), samples)
    seen = predictions_of(model, first.samples, "Labelling again", features=True)
    if margin(seen.logits[used]) >= least:
        return seen
    for layer, state in zip(norms, trained, strict=True):
        layer.load_state_dict(state)
    return None


def prototype_share(logits: Tensor, expected: Tensor) -> float:
    """Prototypes would split a large class, and are noisy with few images."""
    count, classes = logits.shape
    return PROTOTYPE_SHARE * evenness(logits, expected) * count / (count + PROTOTYPE_IMAGES * classes)


def margin(logits: Tensor) -> float:
    """The mean lead of an image's largest logit over its mean logit."""
    return float((logits.amax(1) - logits.mean(1)).mean())


def evenness(logits: Tensor, expected: Tensor) -> float:
    """1 where the predicted classes are about as mixed as `expected`, falling to 0 where a few take all."""
    classes = logits.shape[1]
    shares = logits.argmax(1).bincount(minlength=classes) / len(logits)
    expected = (expected / expected.sum()).clamp_min(0.1 / classes)
    divergence = float(torch.xlogy(shares, shares / expected).sum()) / math.log(max(classes, 2))
    return min(1.0, max(0.0, (1 - divergence - UNEVEN) / (EVEN - UNEVEN)))


def norm_layers(model: nn.Module) -> list[nn.Module]:
    """From the input on."""
    return [layer for layer in model.modules() if isinstance(layer, _BatchNorm) and layer.running_mean is not None]


class _Blend:
    """Before each batch passes a layer, moves its statistics by `share` to those of all batches so far.

    So later layers measure what the adapted earlier ones give them, and one pass is enough.
    """

    def __init__(self, layer: Any, share: float) -> None:
        self.share, self.mean, self.variance = share, layer.running_mean.clone(), layer.running_var.clone()
        self.count, self.sums = 0, torch.zeros(2, len(self.mean), dtype=torch.float64)

    def __call__(self, layer: Any, inputs: tuple[Tensor, ...]) -> None:
        (features,) = inputs
        moments = torch.batch_norm_update_stats(features, None, None, 0)  # batch norm's own kernel; var_mean is slow
        mean, variance = (moment.cpu().double() for moment in moments)
        self.count += len(features)
        self.sums += len(features) * torch.stack([mean, variance + mean**2])
        mean, square = self.sums / self.count
        layer.running_mean.copy_(self.mean.lerp(mean.to(self.mean), self.share))
        layer.running_var.copy_(self.variance.lerp((square - mean**2).clamp_min(0).to(self.mean), self.share))


def blend_statistics(model: Classifier, layers: Iterable[nn.Module], share: float, samples: Sequence[Sample]) -> None:
    """One pass over the images, which must come in no order of class."""
    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(_Blend(layer, share)))
        predictions_of(model, samples, "Measuring")


def prototype_change(logits: Tensor, features: Tensor, weight: Tensor, share: float) -> tuple[Tensor, Tensor]:
    """What to add to a classifier's weight and bias, so that `share` of its say goes to the nearest prototype.

    A prototype is the mean direction, from the centre of all features, of the images that are softly given to its
    class. The nearest one has the largest product with the centred features, which is linear. Products are scaled to
    the spread of the logits, whose mean over the classes stays as it is.
    """
    logits, features, weight = logits.double(), features.double(), weight.double()
    centre = features.mean(0)
    centred = features - centre
    directions, own = normalize(centred), weight - weight.mean(0)
    relative = logits - logits.mean(1, keepdim=True)
    blended = relative
    for _ in range(ROUNDS):
        prototypes = normalize(blended.softmax(1).T @ directions + OWN_WEIGHT * normalize(own))
        prototypes = prototypes - prototypes.mean(0)
        prototypes = prototypes * relative.norm() / (centred @ prototypes.T).norm().clamp_min(1e-6 * relative.norm())
        blended = relative.lerp(centred @ prototypes.T, share)
    own_bias = relative.mean(0) - own @ centre
    return share * (prototypes - own), share * (-prototypes @ centre - own_bias)


@torch.no_grad()
def fold_prototypes(model: Classifier, logits: Tensor, features: Tensor, used: Tensor, share: float) -> Tensor:
    """Changes the model's classifier by the `used` images, and gives the logits that all now get."""
    heads = classifiers(model.backbone)  # a distilled ViT takes the mean of two
    layer = heads[0]
    weight, bias = prototype_change(logits[used], features[used], layer.weight.flatten(1).cpu() / len(heads), share)
    layer.weight += len(heads) * weight.to(layer.weight).view_as(layer.weight)
    layer.bias += len(heads) * bias.to(layer.bias)
    return (logits + features.double() @ weight.T + bias).float()
