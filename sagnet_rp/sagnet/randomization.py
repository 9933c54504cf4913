"""Style randomization (SR) and content randomization (CR), each with or without random projection."""

from typing import Literal

import torch
from torch import Tensor, nn

from sagnet_rp.matching import Matcher, MomentMatcher, Moments, adain, moments
from sagnet_rp.rp import RandomProjection


class _Randomization(nn.Module):
    def __init__(
        self, matcher: Matcher = adain, rp: RandomProjection | None = None, rp_share: float = 1.0, *, skip: int = 0
    ) -> None:
        super().__init__()
        self.matcher, self.rp, self.rp_share, self.skip = matcher, rp, rp_share, skip

    def forward(self, features: Tensor, draw: int | None = None) -> Tensor:
        """`draw` picks the projection; partners and weights come from torch's generator, as dropout's noise does."""
        if not self.training:
            return features
        return self.mix(features, torch.randperm(len(features), device=features.device), draw)

    def mix(self, features: Tensor, partners: Tensor, draw: int | None = None) -> Tensor:
        """With these partners, in any mode."""
        count, device = len(features), features.device
        last = features.is_contiguous(memory_format=torch.channels_last)
        skipped, features = features[:, :, : self.skip], features[:, :, self.skip :] if self.skip else features
        alpha = torch.rand(count, 1, 1, device=device)
        if self.rp is None:
            result = self.bare(features, partners, alpha)
        else:
            result = self.projected(self.rp, features, partners, alpha, draw)
            if self.rp_share < 1:
                chosen = torch.rand(count, 1, 1, 1, device=device) < self.rp_share
                result = torch.where(chosen, result, self.bare(features, partners, alpha))
        if self.skip:
            result = torch.cat([self.passed(skipped, partners), result.to(features.dtype)], 2)
        return result.to(features.dtype).contiguous(
            memory_format=torch.channels_last if last else torch.contiguous_format
        )

    def passed(self, tokens: Tensor, partners: Tensor) -> Tensor:
        """The skipped tokens, which go with the content."""
        return tokens

    def bare(self, features: Tensor, partners: Tensor, alpha: Tensor) -> Tensor:
        raise NotImplementedError

    def projected(
        self, rp: RandomProjection, features: Tensor, partners: Tensor, alpha: Tensor, draw: int | None
    ) -> Tensor:
        raise NotImplementedError


class StyleRandomization(_Randomization):
    """In training, each image of `(B, C, H, W)` keeps its content and takes a blend of its style and a partner's.

    Its own style has the weight alpha ~ U(0, 1). With `rp`, the blend happens between the projections.
    Of a ViT's `(B, C, T, 1)`, the first `skip` tokens stay as they are, and count in no statistic.
    """

    def __init__(
        self,
        matcher: Matcher = adain,
        rp: RandomProjection | None = None,
        rp_share: float = 1.0,
        interpolate: Literal["std", "variance"] = "std",
        *,
        skip: int = 0,
    ) -> None:
        super().__init__(matcher, rp, rp_share, skip=skip)
        self.interpolate = interpolate

    def bare(self, features: Tensor, partners: Tensor, alpha: Tensor) -> Tensor:
        if self.matcher is not adain:
            return self._blend(alpha[..., None])(features, features[partners])
        mean, std = own = moments(features)
        return _renormalise(features, own, self._blend_moments(own, (mean[partners], std[partners]), alpha[..., None]))

    def projected(
        self, rp: RandomProjection, features: Tensor, partners: Tensor, alpha: Tensor, draw: int | None
    ) -> Tensor:
        projection = rp.project(features, draw)
        style = projection[partners] if rp.settings.shared else features[partners]
        return rp(projection, style, self._blend(alpha))

    def _blend(self, alpha: Tensor) -> Matcher:
        if self.matcher is adain:
            return MomentMatcher(lambda own, other: self._blend_moments(own, other, alpha))
        return lambda content, style: torch.lerp(self.matcher(content, style), content, alpha.to(content.dtype))

    def _blend_moments(self, own: Moments, other: Moments, alpha: Tensor) -> Moments:
        alpha = alpha.to(own[0].dtype)
        mean = torch.lerp(other[0], own[0], alpha)
        if self.interpolate == "variance":
            return mean, torch.lerp(other[1].square(), own[1].square(), alpha).sqrt()
        return mean, torch.lerp(other[1], own[1], alpha)


class ContentRandomization(_Randomization):
    """In training, each image of `(B, C, H, W)` keeps its style and takes a partner's content, detached.

    Of a ViT's `(B, C, T, 1)`, the first `skip` tokens are the partner's, unchanged, and count in no statistic.
    """

    def passed(self, tokens: Tensor, partners: Tensor) -> Tensor:
        return tokens.detach()[partners]

    def bare(self, features: Tensor, partners: Tensor, alpha: Tensor) -> Tensor:
        content = features.detach()[partners]
        if self.matcher is not adain:
            return self.matcher(content, features)
        mean, std = own = moments(features)
        return _renormalise(content, (mean.detach()[partners], std.detach()[partners]), own)

    def projected(
        self, rp: RandomProjection, features: Tensor, partners: Tensor, alpha: Tensor, draw: int | None
    ) -> Tensor:
        if not rp.settings.shared:
            return rp(features.detach()[partners], features, self.matcher, draw)
        projection = rp.project(features, draw)
        return rp(projection.detach()[partners], projection, self.matcher)


def _renormalise(features: Tensor, old: Moments, new: Moments) -> Tensor:
    """AdaIN as one scale and one shift, for features whose moments are known."""
    scale = new[1] / old[1]
    return (features * scale).add_(new[0] - old[0] * scale)
