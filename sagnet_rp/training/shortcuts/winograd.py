"""3 x 3 convolutions in a quarter of the multiplications, for float32 training on a CPU (Lavin and Gray 2016).

A 6 x 6 tile d and a kernel g give 4 x 4 outputs A^T [(G g G^T) * (B^T d B)] A, where * is entry by entry. Summed over
channels, that is 36 matrix products. cuDNN does the same on a GPU by itself.
"""

import math
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

OUT, TILE = 4, 6
POINTS = (0, 3 / 4, -3 / 4, 3 / 2, -3 / 2)
"""Where the polynomials are evaluated, beside infinity. These round far less than whole numbers do."""
TILES_AT_ONCE = 384
FEWEST_CHANNELS, FEWEST_TILES = 256, 128
"""With fewer, the transforms cost what the products save."""


@cache
def _transforms() -> tuple[Tensor, ...]:
    """Those of flattened tiles (36, 36), kernels (36, 9) and outputs (36, 16)."""

    def values(terms: int) -> np.ndarray:
        return np.vstack([np.vander(POINTS, terms, increasing=True), np.eye(terms)[-1]])

    with torch.inference_mode(False):
        one_axis = np.linalg.inv(values(TILE)).T, values(3), values(OUT)
        return tuple(torch.from_numpy(np.kron(matrix, matrix)).float() for matrix in one_axis)


def _transformed(images: Tensor, side: int, transform: Tensor) -> Tensor:
    """`(B, C, H, W)` to `(36, tiles, C)`, from tiles of `side` 6 around each 4 x 4 outputs, or from those alone."""
    margin, (channels, height, width) = (side - OUT) // 2, images.shape[1:]
    padded = F.pad(images.permute(0, 2, 3, 1), (0, 0, margin, margin + -width % OUT, margin, margin + -height % OUT))
    tiles = padded.unfold(1, side, OUT).unfold(2, side, OUT).permute(4, 5, 0, 1, 2, 3)
    return (transform @ tiles.reshape(side * side, -1)).view(TILE * TILE, -1, channels)


def _tiles(images: Tensor) -> tuple[int, int]:
    return -(-images.shape[2] // OUT), -(-images.shape[3] // OUT)


def _pieces(images: Tensor) -> tuple[Tensor, ...]:
    down, across = _tiles(images)
    return images.split(max(1, TILES_AT_ONCE // (down * across)))


def _convolve(images: Tensor, kernels: Tensor, flipped: bool) -> Tensor:
    of_tile, of_kernel, of_output = _transforms()
    taps = kernels.permute(2, 3, 0, 1).reshape(9, -1)
    spectra = ((of_kernel.flip(1) if flipped else of_kernel) @ taps).view(-1, *kernels.shape[:2])
    spectra = spectra if flipped else spectra.mT
    (count, _, height, width), (down, across), channels = images.shape, _tiles(images), spectra.shape[2]
    result = torch.empty(count, channels, height, width, memory_format=torch.channels_last)
    for piece, out in zip(_pieces(images), _pieces(result), strict=True):
        products = _transformed(piece, TILE, of_tile) @ spectra
        tiles = (of_output.T @ products.flatten(1)).view(OUT, OUT, len(piece), down, across, channels)
        for y in range(OUT):
            for x in range(OUT):
                places = out.permute(0, 2, 3, 1)[:, y::OUT, x::OUT]
                places.copy_(tiles[y, x, :, : places.shape[1], : places.shape[2]])
    return result


def _kernel_gradient(images: Tensor, gradient: Tensor) -> Tensor:
    of_tile, of_kernel, of_output = _transforms()
    spectra = images.new_zeros(TILE * TILE, gradient.shape[1], images.shape[1])
    for piece, slope in zip(_pieces(images), _pieces(gradient), strict=True):
        spectra.baddbmm_(_transformed(slope, OUT, of_output).mT, _transformed(piece, TILE, of_tile))
    return (of_kernel.T @ spectra.flatten(1)).view(3, 3, *spectra.shape[1:]).permute(2, 3, 0, 1)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, kernels: Tensor) -> Tensor:
        ctx.save_for_backward(images, kernels)
        return _convolve(images, kernels, flipped=False)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        images, kernels = ctx.saved_tensors
        # needs_input_grad stays true in a pass that does not reach the kernels, as the adversary's does not.
        wanted = [bool(node) and torch._C._will_engine_execute_node(node) for node, _ in ctx.next_functions]
        if torch.is_grad_enabled():  # a gradient that will be differentiated again
            shape = ([1, 1], [1, 1], [1, 1], False, [0, 0], 1)
            return torch.ops.aten.convolution_backward(gradient, images, kernels, None, *shape, [*wanted, False])[:2]
        return (
            _convolve(gradient, kernels, flipped=True) if wanted[0] else None,
            _kernel_gradient(images, gradient) if wanted[1] else None,
        )


class WinogradConv(nn.Conv2d):
    """Takes the short route in training, where there are enough tiles and little of them lies outside the map."""

    @staticmethod
    def suits(module: nn.Module) -> bool:
        return (
            type(module) is nn.Conv2d
            and (module.kernel_size, module.stride, module.padding) == ((3, 3), (1, 1), (1, 1))
            and (module.dilation, module.groups, module.padding_mode) == ((1, 1), 1, "zeros")
            and min(module.in_channels, module.out_channels) >= FEWEST_CHANNELS
        )

    def forward(self, images: Tensor) -> Tensor:
        tiles = math.prod(_tiles(images))
        repays = len(images) * tiles >= FEWEST_TILES and images.shape[2:].numel() >= 0.75 * tiles * OUT**2
        exact = images.is_cpu and images.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        if not (self.training and exact and repays):
            return super().forward(images)
        maps = _Convolution.apply(images.view_as(images), self.weight.view_as(self.weight))  # no leaves, to ask about
        return maps if self.bias is None else maps.add_(self.bias[:, None, None])
