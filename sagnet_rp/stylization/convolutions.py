"""The convolutions that the encoder and the decoders are made of.

Each computes in its input's type, with float32 weights cast on the way. Autocast would do the same for the
products, but on a CPU it also sends every padding through float32, which costs more than bf16 saves.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Conv(nn.Conv2d):
    """A convolution that keeps the size by reflection."""

    def __init__(self, inputs: int, outputs: int, kernel: int = 3) -> None:
        super().__init__(inputs, outputs, kernel)
        self.margin = kernel // 2
        self.to(memory_format=torch.channels_last)

    def forward(self, x: Tensor) -> Tensor:
        if self.margin:
            x = padded(x, self.margin, "reflect")
        weight = self.weight.to(x.dtype, memory_format=torch.channels_last)
        return F.conv2d(x, weight, self.cast_bias(x))

    def cast_bias(self, x: Tensor) -> Tensor | None:
        return None if self.bias is None else self.bias.to(x.dtype)


class UpConv(Conv):
    """Nearest-neighbour doubling, then `Conv`, in 4/9 of the arithmetic.

    A 3 x 3 window on the doubled map covers only 2 x 2 distinct values, so the taps that meet the same value are
    summed first. That is a transposed convolution with a 4 x 4 kernel, and reflecting the doubled map is
    repeating the edge of the small one.
    """

    def forward(self, x: Tensor) -> Tensor:
        taps = F.pad(self.weight.flip(2, 3), (1, 1, 1, 1))
        taps = taps[:, :, 1:] + taps[:, :, :-1]
        taps = taps[..., 1:] + taps[..., :-1]
        weight = taps.transpose(0, 1).to(x.dtype, memory_format=torch.channels_last)
        x = padded(x, 1, "replicate")
        return F.conv_transpose2d(x, weight, self.cast_bias(x), stride=2, padding=3)


def padded(x: Tensor, margin: int, mode: str) -> Tensor:
    """Only a CPU pads a channels-last map in that order. Elsewhere it is padded as a volume (H, W, C), to that end."""
    if x.is_cpu:
        return F.pad(x, [margin] * 4, mode=mode)
    return F.pad(x.permute(0, 2, 3, 1)[:, None], [0, 0, *[margin] * 4], mode=mode)[:, 0].permute(0, 3, 1, 2)


def packed(x: Tensor, dtype: torch.dtype) -> Tensor:
    """`x` in the type and the memory order in which the convolutions run fastest."""
    return x.to(dtype).contiguous(memory_format=torch.channels_last)


class Numbered(nn.ModuleDict):
    """Convolutions under the numbers they have in a public checkpoint, so that its keys load as they are."""

    def __init__(self, layers: dict[int, Conv]) -> None:
        super().__init__({str(number): layer for number, layer in layers.items()})

    def forward(self, x: Tensor) -> Tensor:
        """Apply the layers in turn, with a ReLU between them and none after the last."""
        *hidden, last = self.values()
        for layer in hidden:
            x = layer(x).relu_()
        return last(x)


def convolutions(network: nn.Module) -> list[Conv]:
    return [module for module in network.modules() if isinstance(module, Conv)]


@torch.no_grad()
def start_from_grey(network: nn.Module) -> None:
    """First weights for a decoder: He's, under which the signal survives nine layers, and a mid-grey output."""
    for layer in convolutions(network):
        nn.init.kaiming_normal_(layer.weight)
        if layer.out_channels == 3 and layer.bias is not None:
            layer.weight.mul_(0.02)
            nn.init.constant_(layer.bias, 0.5)
