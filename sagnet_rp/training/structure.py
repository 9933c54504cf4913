"""Whether a picture shows anything, judged from its pixels alone."""

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

CELLS = 16  # a side; coarse enough that resizing and compression leave the cells of noise independent


def structure(views: Tensor) -> Tensor:
    """`(B, 2)` for uint8 views `(B, H, W, 3)`: contrast, and coherence.

    Contrast is the largest standard deviation of a channel, in grey levels, and is near 0 for a blank frame.
    Coherence is the correlation between neighbouring cells of a grid of mean colours, and is near 0 for noise.
    """
    images = views.permute(0, 3, 1, 2).contiguous().float()
    cells = adaptive_avg_pool2d(images, CELLS)
    cells = cells - cells.mean((2, 3), keepdim=True)
    pairs = (cells[..., 1:] * cells[..., :-1]).mean((1, 2, 3)) + (cells[:, :, 1:] * cells[:, :, :-1]).mean((1, 2, 3))
    coherence = pairs / (2 * cells.square().mean((1, 2, 3))).clamp_min(1e-9)
    return torch.stack([images.std((2, 3)).amax(1), coherence], 1)
