"""Faster routes to the same numbers, within rounding, for training on a CPU."""

from sagnet_rp.sagnet.network import SagNet
from sagnet_rp.training.shortcuts.stem import pool_first
from sagnet_rp.training.shortcuts.winograd import WinogradConv


def take_shortcuts(network: SagNet) -> None:
    """Change the network in place. Its state keeps its keys, and each route decides for itself when it repays."""
    for module in network.modules():
        if WinogradConv.suits(module):
            module.__class__ = WinogradConv
    if getattr(network.backbone, "maxpool", None) in [*network.extractor.modules()]:  # else the cut is inside the stem
        pool_first(network.backbone)
