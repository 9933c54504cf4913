"""The contents and the styles of the style transfer study."""

import argparse
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from benchmarks.inputs import shared
from benchmarks.rp_inputs import vgg_file
from sagnet_rp.files.images import read_image
from sagnet_rp.files.walk import find_images

SIZE = 224
Images = dict[str, Image.Image]


def weights(description: str) -> dict[str, Any]:
    """`Stylizer`'s keywords for the weights that the command line names."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("decoder")
    parser.add_argument("--encoder", help="By default the test encoder.")
    args = parser.parse_args()
    return {"decoder": args.decoder, "encoder": args.encoder or vgg_file(), "precision": "float32"}


def painting(name: str) -> Image.Image:
    return read_image(shared(f"data/paintings/{name}.jpg"))


def contents() -> Images:
    return _evenly_spaced("photo", 10)


def dense_styles() -> Images:
    return {path.stem: read_image(path) for path in find_images(shared("data/paintings"))}


def sparse_styles() -> Images:
    drawn = {
        "outlines": outlines(painting("wave")),
        "dots on white": dots("white", 0),
        "dots on black": dots("black", 1),
    }
    return _evenly_spaced("sketch", 2) | drawn


def outlines(image: Image.Image) -> Image.Image:
    """A pen drawing: the strongest twentieth of the image's edges, black on white."""
    grey = np.asarray(image.convert("L").filter(ImageFilter.GaussianBlur(2.5)), dtype=float)
    edges = np.hypot(*np.gradient(grey))
    return Image.fromarray(edges < np.quantile(edges, 0.95)).convert("RGB")


def dots(ground: str, seed: int) -> Image.Image:
    image, random = Image.new("RGB", (512, 512), ground), np.random.default_rng(seed)
    for colour in ("red", "royalblue", "gold", "seagreen") * 3:
        x, y = random.integers(24, 488, size=2).tolist()
        ImageDraw.Draw(image).ellipse((x - 14, y - 14, x + 14, y + 14), fill=colour)
    return image


def _evenly_spaced(domain: str, count: int) -> Images:
    paths = find_images(shared(f"data/pacs/kfold/{domain}"))
    chosen = (paths[(2 * place + 1) * len(paths) // (2 * count)] for place in range(count))
    return {f"{domain}/{path.parent.name}/{path.name}": read_image(path) for path in chosen}
