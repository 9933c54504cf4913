"""Cutting a backbone into an extractor and a head. Both share its parameters, and it stays whole."""

import copy
from typing import Any, NamedTuple

import torch
from timm.models import VisionTransformer
from torch import Tensor, nn

from sagnet_rp.errors import UserError
from sagnet_rp.models.probe import FeatureHead

DEFAULT_STRIDE = 8
STEM = 0
"""The place after a ResNet's max pool, or after a ViT's patch embedding."""
VIT_STEM = ("patch_embed", "pos_drop", "patch_drop", "norm_pre")


class Cut(NamedTuple):
    """The output of a module, where features can be taken."""

    module: str
    channels: int
    tokens: bool
    """The features are a ViT's `(B, T, C)`."""


def tokens_to_map(tokens: Tensor) -> Tensor:
    """`(B, T, C)` as `(B, C, T, 1)`, so that statistics are taken over all tokens."""
    return tokens.transpose(1, 2)[..., None]


def map_to_tokens(features: Tensor) -> Tensor:
    return features[..., 0].transpose(1, 2)


def find_cut(backbone: Any, stride: int, setting: str) -> Cut:
    """The end of a CNN's last stage with this stride, or of a ViT's block of this number, counted from 1."""
    if isinstance(backbone, FeatureHead):
        raise UserError(f"{setting}: with model.tuning probe there are only the pooled features, and no stages")
    if isinstance(backbone, VisionTransformer):
        cuts = {n + 1: Cut(f"blocks.{n}", backbone.embed_dim, True) for n in range(len(backbone.blocks))}
    elif getattr(backbone, "output_fmt", "NCHW") == "NCHW":
        stages = getattr(backbone, "feature_info", [])
        cuts = {stage["reduction"]: Cut(stage["module"], stage["num_chs"], False) for stage in stages}
    else:
        cuts = {}
    if not cuts:
        raise _cannot_split(backbone)
    if stride == STEM:
        first, is_vit = next(iter(cuts.values())), isinstance(backbone, VisionTransformer)
        return first._replace(
            module="patch_embed" if is_vit else "maxpool" if hasattr(backbone, "maxpool") else first.module
        )
    if stride not in cuts:
        raise UserError(f"{setting}: {_name(backbone)} has no cut at {stride}; choose from {', '.join(map(str, cuts))}")
    return cuts[stride]


def skipped_tokens(backbone: Any, tokens: str) -> int:
    """How many tokens come before the patches, where `tokens` is "patches". A CNN has none."""
    return backbone.num_prefix_tokens if tokens == "patches" and isinstance(backbone, VisionTransformer) else 0


def split_backbone(backbone: Any, stride: int | None, size: int) -> tuple[nn.Module, nn.Module]:
    """`(extractor, head)` with `head(extractor(x)) == backbone(x)`, checked on images of side `size`."""
    is_vit = isinstance(backbone, VisionTransformer)
    stride = stride or (max(1, len(backbone.blocks) // 4) if is_vit else DEFAULT_STRIDE)
    cut = find_cut(backbone, stride, "model.stride")
    was_training = backbone.training
    backbone.eval()
    images = torch.randn(2, 3, size, size, generator=torch.Generator().manual_seed(0)).to(next(backbone.parameters()))
    with torch.no_grad():
        try:
            expected = backbone(images)
        except (RuntimeError, AssertionError) as error:
            raise UserError(f"data.size: {_name(backbone)} cannot take images of {size} px ({error})") from None
        try:
            extractor, head = _split_vit(backbone, stride) if is_vit else _split_cnn(backbone, cut.module)
            features = extractor(images)
            is_map = features.ndim == 4 and features.shape[1] == cut.channels
            agrees = is_map and torch.allclose(head(features), expected, atol=1e-5)
        except Exception:  # a model whose forward pass is no chain of its children can fail in any way
            agrees = False
    backbone.train(was_training)
    if not agrees:
        raise _cannot_split(backbone)
    return extractor.train(was_training), head.train(was_training)


def _split_cnn(model: Any, path: str) -> tuple[nn.Module, nn.Module]:
    """Everything up to `path` in a row, and the model with Identity in its place."""
    first, _, rest = path.partition(".")
    names = list(model._modules)
    earlier = [name for name in names[: names.index(first)] if model._modules[name] is not None]
    front, back = _split_cnn(model._modules[first], rest) if rest else (model._modules[first], nn.Identity())
    head = _replaced(model, {name: nn.Identity() for name in earlier} | {first: back})
    return nn.Sequential(*(model._modules[name] for name in earlier), front), head


def _split_vit(vit: Any, blocks: int) -> tuple[nn.Module, nn.Module]:
    after_stem = {name: nn.Identity() for name in vit._modules if name not in VIT_STEM}
    back = _replaced(vit, {name: nn.Identity() for name in VIT_STEM} | {"blocks": vit.blocks[blocks:]})
    back._parameters = {}  # the class token and the position embedding belong to the extractor
    return _VitExtractor(_replaced(vit, after_stem | {"blocks": vit.blocks[:blocks]})), _VitHead(back)


class _VitExtractor(nn.Module):
    def __init__(self, vit: Any) -> None:
        super().__init__()
        self.vit = vit

    def forward(self, images: Tensor) -> Tensor:
        return tokens_to_map(self.vit.forward_features(images))


class _VitHead(nn.Module):
    def __init__(self, vit: Any) -> None:
        super().__init__()
        self.vit = vit

    def forward(self, features: Tensor) -> Tensor:
        return self.vit.forward_head(self.vit.norm(self.vit.blocks(map_to_tokens(features))))


def _replaced(model: Any, children: dict[str, Any]) -> Any:
    """A shallow copy with other children."""
    clone = copy.copy(model)
    clone._modules = model._modules | children
    return clone


def _name(backbone: Any) -> str:
    return getattr(backbone, "pretrained_cfg", {}).get("architecture", type(backbone).__name__)


def _cannot_split(backbone: Any) -> UserError:
    return UserError(
        f"model.backbone: {_name(backbone)} cannot be split into an extractor and a head. "
        "Choose a ResNet, ConvNeXt, RegNet, EfficientNet, plain ViT or alexnet"
    )
