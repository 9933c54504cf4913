"""MixStyle, EFDMix and DSU: each perturbs a batch's feature statistics with probability `p`."""

from typing import Literal

import torch
from torch import Tensor

from sagnet_rp.errors import UserError
from sagnet_rp.layers.base import Context, Layer
from sagnet_rp.matching import EPS, efdm, moments


class _Perturbation(Layer):
    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        if not 0 <= p <= 1:
            raise ValueError(f"p is a probability, not {p}")
        self.p = p

    def forward(self, features: Tensor, context: Context) -> Tensor:
        if features.ndim != 4:
            raise UserError(f"{type(self).__name__} needs feature maps: place it at a stride, not at pooled")
        return self.perturb(features, context) if torch.rand(()) < self.p else features

    def perturb(self, features: Tensor, context: Context) -> Tensor:
        raise NotImplementedError


class _Mixing(_Perturbation):
    def __init__(
        self, p: float = 0.5, alpha: float = 0.1, partner: Literal["random", "other_domain"] = "random"
    ) -> None:
        super().__init__(p)
        if partner not in ("random", "other_domain"):
            raise ValueError(f"unknown partner {partner!r}; choose from random, other_domain")
        self.weights = torch.distributions.Beta(float(alpha), float(alpha))
        self.partner = partner

    def perturb(self, features: Tensor, context: Context) -> Tensor:
        count = len(features)
        own = self.weights.sample((count, 1, 1, 1)).to(features.device, non_blocking=True)
        if self.partner == "random":
            return self.mix(features, torch.randperm(count, device=features.device), own)
        # With one source, every score is in [0, 1) and the partner is any image.
        domains = context.domains
        scores = torch.rand(count, count, device=features.device) + (domains[:, None] != domains)
        return self.mix(features, scores.argmax(1), own)

    def mix(self, features: Tensor, partners: Tensor, own: Tensor) -> Tensor:
        raise NotImplementedError


class MixStyle(_Mixing):
    """Zhou et al. 2021: blend mean and deviation, detached, with a partner's; the weight is Beta(alpha, alpha)."""

    def mix(self, features: Tensor, partners: Tensor, own: Tensor) -> Tensor:
        mean, std = moments(features.detach())
        new_mean, new_std = (own * moment + (1 - own) * moment[partners] for moment in (mean, std))
        return (features - mean) * (new_std / std) + new_mean


class EFDMix(_Mixing):
    """Zhang et al. 2022: blend each value with the partner's value of equal rank."""

    def mix(self, features: Tensor, partners: Tensor, own: Tensor) -> Tensor:
        fixed = features.detach()
        return features + (1 - own) * (efdm(fixed, features[partners]) - fixed)


class DSU(_Perturbation):
    """Li et al. 2022: add noise to mean and deviation, as large as their spread over the batch."""

    def perturb(self, features: Tensor, context: Context) -> Tensor:
        mean, std = moments(features)
        correction = min(1, len(features) - 1)
        new_mean, new_std = (
            moment + torch.randn_like(moment) * (moment.var(0, correction=correction) + EPS).sqrt()
            for moment in (mean, std)
        )
        return (features - mean) * (new_std / std) + new_mean
