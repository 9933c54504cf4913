"""VGG-19 in the layout of `vgg_normalised.pth`, and the decoder that AdaIN and EFDM share, in that of `decoder.pth`.

Each computes in its input's type, with float32 weights cast on the way. Autocast would do the same for the
products, but on a CPU it also sends every padding through float32, which costs more than bf16 saves.
"""

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import torch
from torch import Tensor, nn
from torch.nn import functional as F

CHANNELS = (64, 128, 256, 512, 512)
"""The widths of relu1_1 to relu5_1."""

BLOCKS = ((2, 5), (9, 12), (16, 19, 22, 25), (29, 32, 35, 38), (42, 45, 48, 51))
"""The checkpoint's numbers of the convolutions between two poolings."""
VGG_16_BLOCKS = tuple(numbers[:3] for numbers in BLOCKS)
TILE = 1024
"""The longest side of a tile in image pixels, without its halo."""
GRID = 16
"""Tiles start on multiples of this, so that they pool the same pixels together as the whole image does."""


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


class Encoder(Numbered):
    """Maps RGB in [0, 1] to relu1_1, relu2_1, ... Its weights are frozen, and it computes in `dtype`."""

    def __init__(self, dtype: torch.dtype = torch.float32, blocks: Sequence[Sequence[int]] = BLOCKS) -> None:
        layers, inputs = {0: Conv(3, 3, kernel=1)}, 3
        for numbers, width in zip(blocks, CHANNELS, strict=True):
            for number in numbers:
                layers[number], inputs = Conv(inputs, width), width
        super().__init__(layers)
        self.dtype, self.blocks = dtype, blocks
        self.requires_grad_(False)

    def forward(self, images: Tensor, depth: int = 4) -> list[Tensor]:  # type: ignore[override]
        """(B, 3, H, W) -> the first `depth` levels. Level l is (B, CHANNELS[l], ceil(H / 2^l), ceil(W / 2^l))."""
        return list(self.levels(images, depth))

    def levels(self, images: Tensor, depth: int) -> Iterator[Tensor]:
        """The same levels one at a time, for callers that do not keep them all."""
        x = packed(self["0"](packed(images, torch.float32)), self.dtype)  # centred before bf16 rounds it
        for level, (first, *rest) in enumerate(self.blocks[:depth], start=1):
            x = self[str(first)](x).relu_()
            yield x
            if level < depth:
                x = self._finish_block(x, rest)

    def _finish_block(self, x: Tensor, numbers: list[int]) -> Tensor:
        for number in numbers[:-1]:
            x = self[str(number)](x).relu_()
        x = self[str(numbers[-1])](x)
        return F.max_pool2d(x, 2, ceil_mode=True).relu()  # the two commute, and this way ReLU has a quarter to do

    def fingerprint(self) -> str:
        """A digest of the weights, the same however their file was saved."""
        digest = hashlib.sha256()
        for weight in self.state_dict().values():
            digest.update(weight.cpu().contiguous().numpy().data)
        return digest.hexdigest()


def blocks_of_torchvision(state: dict[str, Tensor]) -> Sequence[Sequence[int]]:
    """Return whether torchvision's weights are a VGG-16's or a VGG-19's, as the blocks of that network."""
    return VGG_16_BLOCKS if "features.17.weight" in state else BLOCKS


def from_torchvision(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return the convolutions of torchvision's or timm's VGG under our keys, behind ImageNet's normalisation."""
    mean, std = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
    ours = {"0.weight": torch.diag(1 / std)[..., None, None], "0.bias": -mean / std}
    theirs = 0
    for numbers in blocks_of_torchvision(state):
        for number in numbers:
            for part in ("weight", "bias"):
                if (tensor := state.get(f"features.{theirs}.{part}")) is not None:
                    ours[f"{number}.{part}"] = tensor
            theirs += 2  # the convolution and its ReLU
        theirs += 1  # the pooling
    return ours


class Decoder(Numbered):
    """Maps relu4_1 features (B, 512, h, w) to RGB (B, 3, 8h, 8w), nominally in [0, 1]. It computes in `dtype`."""

    def __init__(self, dtype: torch.dtype = torch.float32) -> None:
        super().__init__(
            {
                1: Conv(512, 256),
                5: UpConv(256, 256),
                8: Conv(256, 256),
                11: Conv(256, 256),
                14: Conv(256, 128),
                18: UpConv(128, 128),
                21: Conv(128, 64),
                25: UpConv(64, 64),
                28: Conv(64, 3),
            }
        )
        self.dtype = dtype
        start_from_grey(self)

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(packed(features, self.dtype)).float()


@dataclass(frozen=True)
class Span:
    """One axis of a tile, in image pixels: it reads `low` to `high`, and answers for `start` to `stop`."""

    low: int
    start: int
    stop: int
    high: int

    def read(self, stride: int) -> slice:
        return _cells(self.low, self.high, stride)

    def keep(self, stride: int) -> slice:
        return _cells(self.start - self.low, self.stop - self.low, stride)

    def write(self, stride: int) -> slice:
        return _cells(self.start, self.stop, stride)


@dataclass(frozen=True)
class Tiling:
    """The geometry of a network: the strides of its input and output maps, and how far it sees, in image pixels."""

    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    halo: int

    def run(self, network: Callable[..., Sequence[Tensor]], *maps: Tensor) -> list[Tensor]:
        """`network(*maps)`, a tile at a time. What a tile's false borders reach is cut off with its halo."""
        height, width = (side * self.inputs[0] for side in maps[0].shape[2:])
        if max(height, width) <= TILE:
            return list(network(*maps))
        wholes: list[Tensor] = []
        for down, across in product(self._spans(height), self._spans(width)):
            pieces = (x[..., down.read(s), across.read(s)] for x, s in zip(maps, self.inputs, strict=True))
            parts = list(zip(network(*pieces), self.outputs, strict=True))
            wholes = wholes or [_empty(part, height, width, stride) for part, stride in parts]
            for whole, (part, s) in zip(wholes, parts, strict=True):
                whole[..., down.write(s), across.write(s)] = part[..., down.keep(s), across.keep(s)]
        return wholes

    def _spans(self, length: int) -> list[Span]:
        side = GRID * math.ceil(length / math.ceil(length / TILE) / GRID)
        cuts = [(start, min(start + side, length)) for start in range(0, length, side)]
        return [Span(max(start - self.halo, 0), start, stop, min(stop + self.halo, length)) for start, stop in cuts]


def _cells(start: int, stop: int, stride: int) -> slice:
    return slice(start // stride, math.ceil(stop / stride))


def _empty(like: Tensor, height: int, width: int, stride: int) -> Tensor:
    batch, channels = like.shape[:2]
    return like.new_empty(batch, math.ceil(height / stride), math.ceil(width / stride), channels).permute(0, 3, 1, 2)
