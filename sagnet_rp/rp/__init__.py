"""Random projection: project features, match their statistics there, and reconstruct them."""

from sagnet_rp.rp.module import RandomProjection, kurtosis, match_groups
from sagnet_rp.rp.reconstruction import Projection

__all__ = ["Projection", "RandomProjection", "kurtosis", "match_groups"]
