"""What kind of network a backbone is, which decides the learning rates that suit it. `kinds.yaml` has the rates."""

import re
from functools import cache

import timm
import torch
from timm.models import ResNet, split_model_name_tag
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from sagnet_rp.models.backbones import pretrained_config
from sagnet_rp.models.open_clip_names import timm_name


@cache
def kind_of(name: str, is_random: bool) -> str | None:
    """Return a backbone's kind, from its layers and from the recipe that trained its weights.

    It is None for an unknown name, and for a CNN that starts from nothing, which the usual rates suit.
    """
    if ":" in name:
        return "open_clip"
    if name == "alexnet":
        return None if is_random else "torchvision"
    architecture, _ = split_model_name_tag(name)
    if not timm.is_model(architecture):
        return None
    layers = _layers_of(architecture)
    has_attention = any("Attention" in type(layer).__name__ or "Attn" in type(layer).__name__ for layer in layers)
    if has_attention and any(isinstance(layer, nn.LayerNorm | nn.RMSNorm) for layer in layers):
        return "transformer"
    if is_random:
        return None
    if not any(isinstance(layer, _BatchNorm) for layer in layers):
        return "no_batch_norm"
    is_published = name == architecture or name in timm.list_pretrained(f"{architecture}.*")
    recipe = pretrained_config(name).get("tag", "") if is_published else ""
    is_own_resnet = isinstance(layers[0], ResNet) and not timm.list_pretrained(f"{architecture}.*")
    if recipe == "tv_in1k" or is_own_resnet:
        return "torchvision"
    return "a1" if re.match("a[123]h?_", recipe or "") else "batch_norm"


@cache
def has_batch_norm(name: str) -> bool:
    architecture, _ = split_model_name_tag(timm_name(name))
    return name != "alexnet" and any(isinstance(layer, _BatchNorm) for layer in _layers_of(architecture))


def _layers_of(architecture: str) -> list[nn.Module]:
    with torch.random.fork_rng(devices=[]):
        try:
            with torch.device("meta"):
                return list(timm.create_model(architecture).modules())
        except (RuntimeError, NotImplementedError):  # a few read a tensor's values while they are built
            return list(timm.create_model(architecture).modules())
