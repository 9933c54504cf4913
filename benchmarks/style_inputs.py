"""Weights and images for the style transfer benchmarks."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks import style_textbook as textbook
from benchmarks.inputs import shared_image
from benchmarks.rp_inputs import vgg_file
from sagnet_rp.files.images import read_image
from sagnet_rp.stylization.images import as_tensor
from sagnet_rp.stylization.vgg import Decoder
from sagnet_rp.stylization.weights import WeightFile

CONTENT, STYLE = "data/paintings/monalisa.jpg", "data/paintings/starry_night_over_the_rhone.jpg"
TRAINED = os.environ.get("SAGNET_RP_TEST_DECODER")
"""A decoder for the test encoder. Without one, times and memory are the same, but images are not compared."""


@contextmanager
def weights(device: torch.device, precision: str) -> Iterator[dict[str, Any]]:
    """`Stylizer`'s keywords for the test encoder and its decoder."""
    with tempfile.TemporaryDirectory() as folder:
        decoder = Path(TRAINED or Path(folder, "untrained.pth"))
        if not TRAINED:
            WeightFile(decoder, Decoder().state_dict()).write()
        yield {"encoder": vgg_file(), "decoder": decoder, "device": str(device), "precision": precision}


def textbook_networks(options: dict[str, Any]) -> tuple[nn.Sequential, nn.Sequential]:
    encoder, decoder = textbook.vgg(), textbook.decoder()
    encoder.load_state_dict(WeightFile.read(options["encoder"]).state)
    decoder.load_state_dict(WeightFile.read(options["decoder"]).state)
    return encoder.to(options["device"]), decoder.to(options["device"])


def pair(device: torch.device, size: tuple[int, int] = (512, 512)) -> tuple[Tensor, Tensor]:
    content, style = (
        as_tensor(read_image(shared_image(name)), size).contiguous().to(device) for name in (CONTENT, STYLE)
    )
    return content, style


def psnr(found: Tensor, expected: Tensor) -> float:
    return float(-10 * (found.clamp(0, 1) - expected.clamp(0, 1)).square().mean().log10())
