"""A ResNet for scoring alone: each batch norm becomes part of the convolution before it."""

import copy
from itertools import pairwise
from typing import Any

from timm.models.resnet import BasicBlock, Bottleneck, ResNet
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from sagnet_rp.training.shortcuts.winograd import WinogradConv


def folded(backbone: nn.Module) -> nn.Module:
    """A copy of a timm ResNet that is in evaluation mode. Any other network comes back itself."""
    if type(backbone) is not ResNet:
        return backbone
    backbone = copy.deepcopy(backbone)
    for parent in [*backbone.modules()]:
        if type(parent) in (ResNet, BasicBlock, Bottleneck, nn.Sequential):  # a norm there reads the child before it
            for (name, conv), (norm_name, norm) in pairwise([*parent.named_children()]):
                if (type(conv), type(norm)) == (nn.Conv2d, nn.BatchNorm2d):
                    setattr(parent, name, _fused(conv, norm))
                    setattr(parent, norm_name, nn.Identity())
    return backbone


def _fused(conv: Any, norm: Any) -> nn.Conv2d:
    fused = fuse_conv_bn_eval(conv, norm)
    if WinogradConv.suits(fused):
        fused.__class__ = WinogradConv
        fused.train()  # the mode in which it takes the short route
    return fused
