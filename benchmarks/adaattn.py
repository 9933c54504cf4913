"""AdaAttN with the `adaattn` RP preset at 512 px, beside a textbook version with dense float32 matrices."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from benchmarks import style_inputs as inputs
from benchmarks import style_textbook as textbook
from benchmarks.measure import Row, isolated, seconds
from benchmarks.stylize import render
from sagnet_rp.rp import RandomProjection
from sagnet_rp.stylization.adaattn import AdaAttN
from sagnet_rp.stylization.stylizer import Stylizer
from sagnet_rp.stylization.weights import WeightFile, load_decoder, load_encoder


@torch.no_grad()
def run(device: torch.device, precision: str) -> Iterator[Row]:
    with inputs.weights(device, precision) as options, tempfile.TemporaryDirectory() as folder:
        network = AdaAttN()
        network.start_from(load_decoder(WeightFile.read(options["decoder"]), load_encoder(options["encoder"])))
        WeightFile(file := Path(folder) / "adaattn.pth", network.state_dict()).write()
        (image, first, warm, plain), peak = isolated(_ours, options | {"method": "adaattn", "decoder": file})
        yield Row("adaattn preset: peak of the whole process", peak, "GB", at_most=3)
        yield Row("adaattn preset: time over that without RP", warm / plain, detail=f"{warm:.1f} s and {plain:.1f} s")
        expected, theirs = _textbook(inputs.textbook_networks(options)[0], network, device)
    for name, ours in [("first call", first), ("warm", warm)]:
        detail = f"{ours:.1f} s against {theirs:.1f} s"
        yield Row(f"adaattn preset, {name}: faster than textbook", theirs / ours, at_least=3, detail=detail)
    if inputs.TRAINED:
        yield Row("PSNR against textbook", inputs.psnr(torch.from_numpy(image), expected.cpu()), "dB")


@torch.no_grad()
def _ours(options: dict[str, Any]) -> tuple[Any, float, float, float]:
    stylizer, images = Stylizer(**options), []
    device = stylizer.loaded.device
    call = partial(render, stylizer.loaded.method, *inputs.pair(device))
    first, warm = (seconds(lambda: images.append(call(stylizer.rp)), device) for _ in range(2))
    return images[0].cpu().numpy(), first, warm, seconds(partial(call, None), device)


def _textbook(encoder: torch.nn.Sequential, weights: AdaAttN, device: torch.device) -> tuple[Tensor, float]:
    """It gets the same matrices as ours, ready made: drawing them is not in its time."""
    network, rp, images = textbook.AdaAttN().to(device), RandomProjection.preset("adaattn").eval(), []
    network.load_state_dict(weights.state_dict())
    pair, settings = inputs.pair(device), rp.settings
    matrices = {
        n: rp.project(torch.zeros(1, 1, n, n, device=device)).operator.dense().contiguous() for n in (128, 64, 32)
    }

    def transfer(content: Tensor, mean: Tensor, std: Tensor) -> Tensor:
        matrix = matrices[content.shape[-1]]
        return textbook.projected(content, mean, std, matrix, settings.groups, settings.penalty, settings.steps)

    def call() -> None:
        images.append(network(*(textbook.levels(encoder, image, 5) for image in pair), transfer))

    spent = seconds(call, device)
    return images[0], spent
