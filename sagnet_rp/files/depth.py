"""Images that arrive as an array of values, often of more than 8 bits, and their scaling to 8 bits."""

import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from PIL import Image

from sagnet_rp.errors import UserError
from sagnet_rp.files.progress import notice

ValueRange = tuple[float, float]
WHITE = 65535
BRIGHTEST, NOMINAL = "brightest deep value", "deep white"  # keys of `Image.info`, where no range was given
told_of_dim = threading.Lock()  # taken by the first image that is dim, so that a folder of them gives one notice


class DeepFile(NamedTuple):
    """An opened image that Pillow would cut to 8 bits, misread or refuse."""

    size: tuple[int, int]
    """Width and height, as stored."""
    decode: Callable[[], np.ndarray]
    """Returns `(H, W)` or `(H, W, C)`. A second or a fourth channel is alpha, and masked values are gaps."""
    white: float = WHITE
    """The largest value that the file's depth allows."""
    orientation: int = 1
    white_is_zero: bool = False
    premultiplied: bool = False
    window: ValueRange | None = None
    """The values that the file itself says are black and white."""
    profile: bytes | None = None
    """Its ICC colour profile."""


def of_pillow(image: Image.Image) -> DeepFile | None:
    """Return a Pillow image of more than 8 bits as a `DeepFile`, and None for any other."""
    if image.mode == "F":
        return DeepFile(image.size, lambda: np.asarray(image), white=1)
    if image.mode.startswith("I"):
        return DeepFile(image.size, lambda: np.asarray(image), profile=image.info.get("icc_profile"))
    return None


def to_eight_bits(deep: DeepFile, value_range: ValueRange | None) -> Image.Image:
    """Return the image in grey or RGB, with gaps and transparency laid over white.

    Values beyond a given range become black or white. The range does not apply to a file of 8 bits.
    """
    decoded = np.atleast_3d(deep.decode())
    has_eight_bits = decoded.dtype == np.uint8
    has_alpha = decoded.shape[2] % 2 == 0
    colours = decoded[..., :-1] if has_alpha else decoded
    gaps = np.ma.getmaskarray(colours)
    values = np.ma.filled(colours, 0).astype(np.float32)

    low, high = float(values.min()), float(values.max())
    window = deep.window if has_eight_bits else value_range or deep.window
    black, white = window or (0, deep.white)
    if np.isnan(low):
        raise UserError("some of its values are not numbers")
    if window is None and (low < black or high > white):
        raise UserError(f"its values run from {low:g} to {high:g}: name black and white with --data.value_range")

    values -= black
    values *= 255 / (white - black)
    if deep.white_is_zero:
        np.subtract(255, values, out=values)
    if has_alpha:
        alpha = np.ma.getdata(decoded)[..., -1:] / np.float32(deep.white)
        foreground = values if deep.premultiplied else values.clip(0, 255) * alpha
        values = foreground + 255 * (1 - alpha)
    values[gaps] = 255

    pixels = np.rint(values.clip(0, 255, out=values), out=values).astype(np.uint8)
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    image.info["icc_profile"] = deep.profile
    if window is None and white > 255:
        image.info |= {BRIGHTEST: int(high), NOMINAL: white}
    return image


def tell_if_dim(image: Image.Image, name: object) -> Image.Image:
    """Return the image, with a notice if it was read nearly black. Many scanners store 10 to 14 bits in 16."""
    brightest, white = image.info.get(BRIGHTEST, 0), image.info.get(NOMINAL, 0)
    if 0 < 4 * brightest <= white and told_of_dim.acquire(blocking=False):
        notice(
            f"{name}: values that end at {brightest} of {white} are read as 0 to {round(255 * brightest / white)} of "
            f"255. A run for such images needs --data.value_range 0 {2 ** brightest.bit_length() - 1}"
        )
    return image
