"""What the audited images look like to the model: enough to tell other images from them, and none of the images."""

import math
from typing import Self

import torch
from pydantic import BaseModel
from torch import Tensor
from torch.nn.functional import one_hot

SHIFT, DEVIATIONS = 0.05, 5
"""A clear shift moves the mean feature by this share of the variance, and by this many deviations of chance."""
FOLDS = 10
MARGIN = 1.05
"""An image is foreign if it lies this many times as far out as the furthest audited one."""


class Clusters(BaseModel):
    """The audited features, as a centre for each class that the model gives them and one deviation for each feature."""

    centres: list[list[float]]
    deviations: list[float]
    reach: float
    """The `distances` of the site's images stay below this."""

    @classmethod
    def of(cls, features: Tensor, predicted: Tensor) -> Self:
        folds = torch.arange(len(features)) % FOLDS
        furthest = 0.0
        for fold in folds.unique():
            is_out = folds == fold
            left_out = _distances(features[is_out], *_fit(features[~is_out], predicted[~is_out]))
            furthest = max(furthest, float(left_out.max()))
        centres, deviations = _fit(features, predicted)
        return cls(centres=centres.tolist(), deviations=deviations.tolist(), reach=MARGIN * furthest)

    def are_foreign(self, features: Tensor) -> Tensor:
        return _distances(features, torch.tensor(self.centres), torch.tensor(self.deviations)) > self.reach

    def residuals(self, features: Tensor) -> Tensor:
        """Return the features minus their nearest centres, which hardly depends on the mix of classes."""
        centres = torch.tensor(self.centres)
        deviations = torch.tensor(self.deviations)
        return features - centres[torch.cdist(features / deviations, centres / deviations).argmin(1)]


def _fit(features: Tensor, predicted: Tensor) -> tuple[Tensor, Tensor]:
    members = one_hot(predicted.unique(return_inverse=True)[1]).to(features)
    centres = members.T @ features / members.sum(0)[:, None]
    variances = (features - members @ centres).square().mean(0)
    return centres, (variances + 0.1 * features.var(0).mean() + 1e-12).sqrt()


def _distances(features: Tensor, centres: Tensor, deviations: Tensor) -> Tensor:
    """Return each image's root mean squared distance from the nearest centre, in deviations."""
    return torch.cdist(features / deviations, centres / deviations).amin(1) / math.sqrt(len(deviations))


class Appearance(BaseModel):
    """The mean and the spread of the audited images' features."""

    images: int
    """How many independent images they are worth."""
    mean: list[float]
    variance: float
    """The trace of their covariance."""
    chance: float
    """The root of twice the trace of its square: how far a squared distance varies by chance."""

    @classmethod
    def of(cls, features: Tensor, independent: float) -> Self:
        centred = (features - features.mean(0)).double() / math.sqrt(max(1, len(features) - 1))
        return cls(
            images=max(1, round(independent)),
            mean=features.mean(0).tolist(),
            variance=float(centred.square().sum()),
            chance=math.sqrt(2) * float((centred.T @ centred).norm()),
        )

    def shift(self, features: Tensor, independent: float) -> tuple[float, bool]:
        """Return how far these features lie from the audited ones, and whether that is clearly more than chance.

        The shift is the squared distance of the means, less what chance explains, over the audited variance.
        """
        noise = 1 / self.images + 1 / independent
        distance = float((features.mean(0) - features.new_tensor(self.mean)).square().sum())
        excess = distance - noise * self.variance
        is_clear = excess > max(SHIFT * self.variance, DEVIATIONS * noise * self.chance)
        return max(0.0, excess) / max(self.variance, 1e-12), is_clear
