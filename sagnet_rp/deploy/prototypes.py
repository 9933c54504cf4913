"""Class prototypes from a new site's features (after Liang et al. 2020), folded into the linear classifier."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from sagnet_rp.models.backbones import classifiers
from sagnet_rp.models.classifier import Classifier

ROUNDS = 5
OWN_WEIGHT = 2.0  # a class's own row of the classifier counts for this many pictures in its prototype


def prototype_change(logits: Tensor, features: Tensor, weight: Tensor, share: float) -> tuple[Tensor, Tensor]:
    """What to add to a classifier's weight and bias, so that `share` of its say goes to the nearest prototype.

    A prototype is the mean direction, from the centre of all features, of the pictures that are softly given to its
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
    """Changes the model's classifier by the `used` pictures, and gives the logits that all now get."""
    heads = classifiers(model.backbone)  # a distilled ViT takes the mean of two
    layer = heads[0]
    weight, bias = prototype_change(logits[used], features[used], layer.weight.flatten(1).cpu() / len(heads), share)
    layer.weight += len(heads) * weight.to(layer.weight).view_as(layer.weight)
    layer.bias += len(heads) * bias.to(layer.bias)
    return (logits + features.double() @ weight.T + bias).float()
