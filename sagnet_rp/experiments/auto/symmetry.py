"""Finding out from a few labelled images whether they have an upright, and whether a mirror changes them.

If a turn leaves the images of a class as likely as they were, then what it does to their features has no common
direction. So each image's change is compared with those of its class in other folds, and half agree by chance.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import normalize

from sagnet_rp.datasets.dataset import Sample
from sagnet_rp.datasets.splits import even_sample
from sagnet_rp.evaluation.predictions import labels_of
from sagnet_rp.models.classifier import Classifier, run_network

Symmetry = Literal["none", "mirror", "all"]
IMAGES, CLASSES = 240, 10
UPRIGHT = 0.7
"""A quarter turn gave agreements of 0.51 and 0.53 on cells and tissue, and from 0.83 on objects and digits."""
HANDED = 0.56
"""A mirror gave 0.62 on digits, and up to 0.49 on the others. Mirroring wrongly costs more than doing without."""


def find_symmetry(model: Classifier, fold_of: Mapping[Sample, int]) -> Symmetry:
    """Return what leaves the classes as they are, judged by this pretrained model's features."""
    samples = _some_of(list(fold_of))
    pixels = list(model.preprocessing.batches([sample.path for sample in samples]))

    def features(change: Callable[[Tensor], Tensor]) -> Tensor:
        return run_network(model, model.with_features, model.preprocessing, map(change, pixels), model.precision)[1]

    labels = labels_of(samples, model.classes)
    folds = torch.tensor([fold_of[sample] for sample in samples])
    peers = (labels[:, None] == labels) & (folds[:, None] != folds)
    plain = features(lambda images: images)
    if agreement(features(lambda images: images.flip(2)) - plain, peers) > HANDED:
        return "none"
    return "mirror" if agreement(features(lambda images: images.rot90(1, (1, 2))) - plain, peers) > UPRIGHT else "all"


def agreement(changes: Tensor, peers: Tensor) -> float:
    """Return the share of the `changes`, `(N, D)`, that point the way of their `peers'`, `(N, N)`. Without any, 1."""
    changes = normalize(changes / changes.square().mean(0).sqrt().clamp_min(1e-12))
    agrees = ((changes @ changes.T) * peers).sum(1) > 0
    return float(agrees[peers.any(1)].double().mean()) if peers.any() else 1.0


def _some_of(samples: Sequence[Sample]) -> list[Sample]:
    """Return a sample of the largest classes, so that each image has many peers."""
    by_class = defaultdict(list)
    for sample in samples:
        by_class[sample.label].append(sample)
    largest = sorted(by_class.values(), key=len, reverse=True)[:CLASSES]
    return even_sample([sample for members in largest for sample in members], IMAGES)
