"""The network: an extractor, a content head behind SR, and a style head behind CR."""

import copy
from collections.abc import Callable
from typing import Any, Self

from torch import Tensor, nn

from sagnet_rp.matching import Matcher, adain, efdm, rms_rescale
from sagnet_rp.models.backbones import classifiers
from sagnet_rp.models.split import skipped_tokens, split_backbone
from sagnet_rp.rp import RandomProjection
from sagnet_rp.sagnet.randomization import ContentRandomization, StyleRandomization
from sagnet_rp.settings.model import ModelSettings

MATCHERS: dict[str, Matcher] = {"adain": adain, "efdm": efdm, "rms": rms_rescale}


class SagNet(nn.Module):
    """A timm model cut at `stride`. Calling it gives the content head's logits; in evaluation it is the plain model.

    `sr` and `cr` are modules, True for the paper's, or False for none. The style head is a copy of the content head.
    `size` is the side of the images on which the cut is checked, by default the model's own.
    """

    backbone: Any
    """The whole model. It shares its parameters with `extractor` and `content_head`."""

    def __init__(
        self,
        backbone: Any,
        stride: int | None = None,
        *,
        sr: StyleRandomization | bool = True,
        cr: ContentRandomization | bool = True,
        style_head: bool = True,
        size: int | None = None,
    ) -> None:
        super().__init__()
        self.__dict__["backbone"] = backbone  # unregistered, so that each parameter has one name
        parts: tuple[nn.Module, nn.Module] = nn.Sequential(backbone), nn.Identity()
        if sr or style_head:
            size = size or getattr(backbone, "pretrained_cfg", {}).get("input_size", [224])[-1]
            parts = split_backbone(backbone, stride, size)
        self.extractor, self.content_head = parts
        self.style_head = copy.deepcopy(self.content_head) if style_head else None
        self.sr = StyleRandomization() if sr is True else sr or None
        self.cr = (ContentRandomization() if cr is True else cr or None) if style_head else None
        self.penalties: dict[str, Callable[[], Tensor]] = {}
        """Losses on the weights alone, by name."""

    @classmethod
    def from_settings(cls, backbone: Any, settings: ModelSettings, size: int, seed: int) -> Self:
        sr, cr = settings.sr, settings.cr
        sr_rp, cr_rp = (RandomProjection(part.rp, 2 * seed + n) if part.rp else None for n, part in enumerate((sr, cr)))
        sr_skip, cr_skip = (skipped_tokens(backbone, part.tokens) for part in (sr, cr))
        return cls(
            backbone,
            settings.stride,
            sr=sr.enabled
            and StyleRandomization(MATCHERS[sr.matcher], sr_rp, sr.rp_share, sr.interpolate, skip=sr_skip),
            cr=cr.enabled and ContentRandomization(MATCHERS[cr.matcher], cr_rp, cr.rp_share, skip=cr_skip),
            style_head=settings.adversary.weight > 0,
            size=size,
        )

    def forward(self, images: Tensor) -> Tensor:
        return self.content_logits(self.extractor(images))

    def content_logits(self, features: Tensor, draw: int | None = None) -> Tensor:
        return self.content_head(self.sr(features, draw) if self.sr else features)

    def style_input(self, features: Tensor, draw: int | None = None) -> Tensor:
        """What the style head sees."""
        return self.cr(features, draw) if self.cr else features

    def _classifier_parameters(self) -> set[nn.Parameter]:
        """Those of the backbone's classifier, and of its copy in the style head."""
        own = set(nn.ModuleList(classifiers(self.backbone)).parameters())
        if self.style_head is None:
            return own
        pairs = zip(self.content_head.parameters(), self.style_head.parameters(), strict=True)
        return own | {twin for parameter, twin in pairs if parameter in own}

    def train(self, mode: bool = True) -> Self:
        self.backbone.train(mode)
        return super().train(mode)
