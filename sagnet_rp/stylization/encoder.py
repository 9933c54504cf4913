"""VGG-19 in the layout of `vgg_normalised.pth`."""

import hashlib
from collections.abc import Iterator
from itertools import chain

import torch
from torch import Tensor
from torch.nn import functional as F

from sagnet_rp.stylization.convolutions import Conv, Numbered, packed

CHANNELS = (64, 128, 256, 512, 512)
"""The widths of relu1_1 to relu5_1."""

BLOCKS = ((2, 5), (9, 12), (16, 19, 22, 25), (29, 32, 35, 38), (42, 45, 48, 51))
"""The checkpoint's numbers of the convolutions between two poolings."""


class Encoder(Numbered):
    """Maps RGB in [0, 1] to relu1_1, relu2_1, ... Its weights are frozen, and it computes in `dtype`."""

    def __init__(self, dtype: torch.dtype = torch.float32) -> None:
        layers, inputs = {0: Conv(3, 3, kernel=1)}, 3
        for numbers, width in zip(BLOCKS, CHANNELS, strict=True):
            for number in numbers:
                layers[number], inputs = Conv(inputs, width), width
        super().__init__(layers)
        self.dtype = dtype
        self.requires_grad_(False)

    def forward(self, images: Tensor, depth: int = 4) -> list[Tensor]:  # type: ignore[override]
        """(B, 3, H, W) -> the first `depth` levels. Level l is (B, CHANNELS[l], ceil(H / 2^l), ceil(W / 2^l))."""
        return list(self.levels(images, depth))

    def levels(self, images: Tensor, depth: int) -> Iterator[Tensor]:
        """The same levels one at a time, for callers that do not keep them all."""
        x = packed(self["0"](packed(images, torch.float32)), self.dtype)  # centred before bf16 rounds it
        for level, (first, *rest) in enumerate(BLOCKS[:depth], start=1):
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


def from_torchvision(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """The convolutions of torchvision's or timm's VGG-19 under our keys, behind ImageNet's normalisation."""
    mean, std = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
    ours = {"0.weight": torch.diag(1 / std)[..., None, None], "0.bias": -mean / std}
    for before, number in enumerate(chain(*BLOCKS)):
        theirs = number - before - 2  # it lacks layer 0, and the padding layer before each convolution
        for part in ("weight", "bias"):
            if (tensor := state.get(f"features.{theirs}.{part}")) is not None:
                ours[f"{number}.{part}"] = tensor
    return ours
