"""AdaIN at 512 px by optimising the pixels, with the steps that the docs advise."""

from collections.abc import Iterator

import torch

from benchmarks import style_inputs as inputs
from benchmarks.inputs import shared_image
from benchmarks.measure import Row, isolated, seconds
from benchmarks.rp_inputs import vgg_file
from sagnet_rp.cli.main import keep_freed_memory
from sagnet_rp.stylization.stylizer import Stylizer

STEPS = 15
SECONDS = {"bf16": 60}


def stylize(device: torch.device, precision: str) -> float:
    keep_freed_memory()  # as the command does
    stylizer = Stylizer(encoder=vgg_file(), steps=STEPS, size=512, device=str(device), precision=precision)
    return seconds(lambda: stylizer(shared_image(inputs.CONTENT), shared_image(inputs.STYLE)), device)


def run(device: torch.device, precision: str) -> Iterator[Row]:
    taken, peak = isolated(stylize, device, precision)
    yield Row(f"--steps {STEPS} at 512 px, with reading the weights", taken, "s", at_most=SECONDS.get(precision))
    yield Row("peak memory", peak, "GB")
