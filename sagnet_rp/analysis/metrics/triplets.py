"""A test of shape bias that needs no classifier: which of two partners is an image's embedding nearer to?"""

from collections.abc import Sequence

import numpy as np
import torch.nn.functional as F
from torch import Tensor


def count_triplets(
    embeddings: Tensor,
    shapes: Sequence[str],
    textures: Sequence[str],
    shape_sources: Sequence[str],
    texture_sources: Sequence[str],
) -> np.ndarray:
    """For each image of `(N, D)` as the anchor: triplets that shape wins, that texture wins, and all, `(N, 3)`.

    A shape partner has the anchor's shape source and a texture of another category. A texture partner has its
    texture source and a shape of another category. Every pair of them is a triplet, won by the greater cosine; a tie
    is won by neither. Images whose shape and texture agree take no part.
    """
    shape, texture, shape_source, texture_source = map(np.array, (shapes, textures, shape_sources, texture_sources))
    unit = F.normalize(embeddings.double(), dim=1).cpu().numpy()
    conflicts = shape != texture
    counts = np.zeros((len(unit), 3), dtype=np.int64)
    for anchor in np.flatnonzero(conflicts):
        by_shape = conflicts & (shape_source == shape_source[anchor]) & (texture != texture[anchor])
        by_texture = conflicts & (texture_source == texture_source[anchor]) & (shape != shape[anchor])
        lead = (unit[by_shape] @ unit[anchor])[:, None] - unit[by_texture] @ unit[anchor]
        counts[anchor] = (lead > 1e-12).sum(), (lead < -1e-12).sum(), lead.size
    return counts
