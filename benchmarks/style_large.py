"""Large photos with fast RP, from file to file: peak memory, time against pixels, and seams."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from benchmarks import style_inputs as inputs
from benchmarks import style_textbook as textbook
from benchmarks.inputs import shared_image
from benchmarks.measure import Row, isolated
from benchmarks.stylize import render
from sagnet_rp.files.images import read_image
from sagnet_rp.stylization.stylizer import Stylizer

SIZES = ((2000, 1500), (4000, 3000))
TWO_TILES = (1280, 128)


@torch.no_grad()
def run(device: torch.device, precision: str) -> Iterator[Row]:
    with inputs.weights(device, precision) as options, tempfile.TemporaryDirectory() as folder:
        rates = []
        for width, height in SIZES:
            megapixels = width * height / 1e6
            read_image(shared_image(inputs.CONTENT)).resize((width, height)).save(photo := Path(folder) / "photo.jpg")
            spent, peak = isolated(_stylize, options, photo)
            rates.append(spent / megapixels)
            name = f"{megapixels:g} megapixels: peak of the whole process"
            yield Row(name, peak, "GB", at_most=6, detail=f"{spent:.0f} s")
        yield Row("time per pixel, the larger over the smaller", rates[1] / rates[0], at_most=1.25)

        if inputs.TRAINED:
            pair = inputs.pair(device, TWO_TILES)
            whole = textbook.stylize(*inputs.textbook_networks(options), *pair)
            tiled = render(Stylizer(**options).loaded.method, *pair, None)
            yield Row("two tiles against the textbook's one piece: PSNR", inputs.psnr(tiled, whole), "dB", at_least=35)


def _stylize(options: dict[str, Any], photo: Path) -> float:
    stylizer = Stylizer(**options, rp="fast")
    styles = stylizer.styles(shared_image(inputs.STYLE))
    stylizer.encode_styles(styles, styles.images[0])
    start = time.perf_counter()
    stylizer(photo, styles).save(photo.with_name("stylized.jpg"))
    return time.perf_counter() - start
