"""Pictures of more than 8 bits a channel."""

import sys
import threading
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageFile

from sagnet_rp.errors import UserError
from sagnet_rp.files.progress import notice

ValueRange = tuple[float, float]
WHITE = 65535
DIM = 2**14  # cameras and scanners store 10, 12 or 14 bits in 16
BRIGHTEST = "brightest 16-bit value"  # a key of `Image.info`, where no range was given
OTHER_BYTE = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
told_of_dim = threading.Lock()  # taken by the first picture that is dim, so that a folder of them gives one notice


def is_deep_grey(image: Image.Image) -> bool:
    return image.mode.startswith("I") or image.mode == "F"


def has_deep_colour(image: ImageFile.ImageFile) -> bool:
    """Of a file that is not yet loaded. Pillow keeps only the high byte of 16-bit colour."""
    return bool(image.tile) and _raw_mode(image.tile[0].args)[:-1] in ("RGB;16", "RGBA;16", "RGBX;16")


def _raw_mode(args: object) -> str:
    return str(args[0] if isinstance(args, tuple) and args else args)


def join_low_bytes(
    high: Image.Image, again: ImageFile.ImageFile, load: Callable[[ImageFile.ImageFile], None]
) -> np.ndarray:
    """The 16-bit values. Decoding the file `again` in the opposite byte order gives the bytes that `high` lacks."""
    mode = _raw_mode(again.tile[0].args)
    mode = mode[:-1] + OTHER_BYTE[mode[-1]]
    again.tile = [t._replace(args=(mode, *t.args[1:]) if isinstance(t.args, tuple) else mode) for t in again.tile]
    load(again)
    return np.asarray(high)[..., :3].astype(np.uint16) << 8 | np.asarray(again)[..., :3]


def dim_warning(name: object, brightest: int) -> str:
    return (
        f"{name}: 16-bit values that end at {brightest} reach the network as 0 to {round(brightest / 257)} of 255. "
        f"Name black and white when you train, such as --data.value_range 0 {2 ** brightest.bit_length() - 1}"
    )


def to_eight_bits(
    image: Image.Image, colour: np.ndarray | None, value_range: ValueRange | None, name: object
) -> Image.Image:
    """Scale a grey picture's values, or `colour`. Those beyond a given range become black or white."""
    values = np.array(image if colour is None else colour, dtype=np.float32)
    low, high = float(values.min()), float(values.max())
    black, white = value_range or (0, 1 if image.mode == "F" else WHITE)
    if np.isnan(low):
        raise UserError("some of its values are not numbers")
    if value_range is None:
        if low < black or high > white:
            raise UserError(f"its values run from {low:g} to {high:g}: name black and white with --data.value_range")
        if white == WHITE:
            image.info[BRIGHTEST] = int(high)
            if 0 < high < DIM and told_of_dim.acquire(blocking=False):
                notice(dim_warning(name, int(high)))
        if colour is not None:
            return image
    values -= black
    values *= 255 / (white - black)
    scaled = Image.fromarray(np.rint(values.clip(0, 255, out=values), out=values).astype(np.uint8))
    scaled.info = {key: value for key, value in image.info.items() if key != "transparency"}
    if image.mode == "RGBA":
        scaled.putalpha(image.getchannel("A"))
    return scaled
