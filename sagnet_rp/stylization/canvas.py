"""A picture in a form that a few steps of Adam can change at every scale."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

AXES = ((1.0, 0.35, 0.2), (1.0, -0.35, 0.2), (1.0, 0.0, -0.4))
"""What a unit of brightness, of red against green and of yellow against blue adds to R, G and B."""
GRAIN, TINT = 2.0, 4.0
"""How much faster than a band the finest detail and the colour matrix move."""


class Canvas(nn.Module):
    """`start`, plus a linear map of its colours, plus a pyramid of changes, all zero at first.

    Adam moves each number by about its rate. Raw pixels therefore take many steps to change a whole region, and R, G
    and B drift apart into coloured fringes. Here a coarse band moves a region at once, and the finest has no colour.
    """

    def __init__(self, start: Tensor) -> None:
        super().__init__()
        self.start = start.clone()
        self.centred = start - start.mean((2, 3), keepdim=True)
        self.axes = start.new_tensor(AXES)
        height, width = start.shape[2:]
        halvings = range(1, math.ceil(math.log2(min(height, width))))
        sizes = [(math.ceil(height / 2**k), math.ceil(width / 2**k)) for k in reversed(halvings)]
        self.bands = nn.ParameterList(start.new_zeros(1, 3, *size) for size in sizes)
        self.grain = nn.Parameter(start.new_zeros(1, 1, height, width))
        self.tint = nn.Parameter(start.new_zeros(3, 3))

    def forward(self) -> Tensor:
        change, *finer = self.bands
        for band in finer:
            change = band + F.interpolate(change, band.shape[2:], mode="bilinear")
        change = F.interpolate(change, self.start.shape[2:], mode="bilinear") + TINT * _mixed(self.tint, self.centred)
        return self.start + GRAIN * self.grain + _mixed(self.axes, change)

    @torch.no_grad()
    def clamp_(self) -> None:
        """Bring the picture back within [0, 1]."""
        picture = self()
        self.start += picture.clamp(0, 1) - picture


def _mixed(matrix: Tensor, picture: Tensor) -> Tensor:
    return torch.einsum("oc,bchw->bohw", matrix, picture)
