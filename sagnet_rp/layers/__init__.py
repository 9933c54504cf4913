"""Layers to compare with. They enter through the same door as a user's own: see docs/algorithms.md."""

from sagnet_rp.layers.base import Context, Layer
from sagnet_rp.layers.statistics import DSU, EFDMix, MixStyle

__all__ = ["DSU", "Context", "EFDMix", "Layer", "MixStyle"]
