"""Images of more than 8 bits, which Pillow cuts short or misreads, and their scaling to 8."""

import struct
import threading
from collections.abc import Callable
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from PIL import ExifTags, Image

from sagnet_rp.errors import UserError
from sagnet_rp.files.progress import notice

ValueRange = tuple[float, float]
WHITE = 65535
BRIGHTEST, NOMINAL = "brightest deep value", "deep white"  # keys of `Image.info`, where no range was given
TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
told_of_dim = threading.Lock()  # taken by the first image that is dim, so that a folder of them gives one notice


class DeepFile(NamedTuple):
    size: tuple[int, int]
    """Width and height, as stored."""
    decode: Callable[[], np.ndarray]
    """`(H, W)` or `(H, W, C)`. A second or a fourth channel is alpha."""
    white: float = WHITE
    orientation: int = 1
    white_is_zero: bool = False
    premultiplied: bool = False


def open_deep(file: BinaryIO) -> DeepFile | None:
    """None for a file that is Pillow's to read. A stack of pages is refused at any depth."""
    start = file.read(26)
    file.seek(0)
    if start.startswith(TIFF_STARTS):
        return _tiff(file)
    if start.startswith(b"\x89PNG") and start[24:25] == b"\x10" and start[25:] != b"\0":  # 16 bits, and not plain grey
        from imagecodecs import png_decode

        content = file.read()
        return DeepFile(struct.unpack(">II", start[16:24]), lambda: png_decode(content))
    if start[:2] in (b"P2", b"P3", b"P5", b"P6"):
        from netpbmfile import NetpbmFile

        image = NetpbmFile(file)
        return DeepFile((image.width, image.height), image.asarray, image.maxval) if image.maxval > 255 else None
    return None


def _tiff(file: BinaryIO) -> DeepFile | None:
    import tifffile

    try:
        tiff: Any = tifffile.TiffFile(file)
        page = tiff.pages.first
        pages = max(page.imagedepth, sum(other.shape == page.shape and not other.is_reduced for other in tiff.pages))
    except Exception:  # damage that Pillow may get past, or will name
        return None
    if pages > 1:
        raise UserError(f"it is a stack of {pages} pages; save the one to classify, or each, as a file of its own")
    if np.max(page.bitspersample) <= 8 or page.photometric not in (0, 1, 2):
        return None
    colours, has_alpha = 3 if page.photometric == 2 else 1, any(page.extrasamples[:1])
    if colours == 1 and page.samplesperpixel > 1 + has_alpha:
        raise UserError(f"it is a stack of {page.samplesperpixel} channels; save it as grey or as RGB")

    def decode() -> np.ndarray:
        values = page.asarray()
        return np.moveaxis(values, page.axes.index("S"), -1)[..., : colours + has_alpha] if "S" in page.axes else values

    white = 1 if page.dtype.kind == "f" else min(WHITE, 2**page.bitspersample - 1)
    turn, size = int(page.tags.valueof(ExifTags.Base.Orientation, 1)), (page.imagewidth, page.imagelength)
    return DeepFile(size, decode, white, turn, page.photometric == 0, page.extrasamples[:1] == (1,))


def of_pillow(image: Image.Image) -> DeepFile | None:
    is_deep = image.mode.startswith("I") or image.mode == "F"
    return DeepFile(image.size, lambda: np.asarray(image), 1 if image.mode == "F" else WHITE) if is_deep else None


def to_eight_bits(deep: DeepFile, value_range: ValueRange | None) -> Image.Image:
    """Grey or RGB, with transparency laid over white. Values beyond a given range become black or white."""
    stored = np.atleast_3d(deep.decode())
    has_alpha = stored.shape[2] % 2 == 0
    values = (stored[..., :-1] if has_alpha else stored).astype(np.float32)
    low, high = float(values.min()), float(values.max())
    black, white = value_range or (0, deep.white)
    if np.isnan(low):
        raise UserError("some of its values are not numbers")
    if value_range is None and (low < black or high > white):
        raise UserError(f"its values run from {low:g} to {high:g}: name black and white with --data.value_range")
    values -= black
    values *= 255 / (white - black)
    if deep.white_is_zero:
        np.subtract(255, values, out=values)
    if has_alpha:
        alpha = stored[..., -1:] / np.float32(deep.white)
        values = (values if deep.premultiplied else values.clip(0, 255) * alpha) + 255 * (1 - alpha)
    pixels = np.rint(values.clip(0, 255, out=values), out=values).astype(np.uint8)
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    if value_range is None and white > 1:
        image.info |= {BRIGHTEST: int(high), NOMINAL: white}
    return image


def tell_if_dim(image: Image.Image, name: object) -> Image.Image:
    """Cameras and scanners store 10, 12 or 14 bits in 16."""
    brightest, white = image.info.get(BRIGHTEST, 0), image.info.get(NOMINAL, 0)
    if 0 < 4 * brightest <= white and told_of_dim.acquire(blocking=False):
        notice(
            f"{name}: values that end at {brightest} of {white} are read as 0 to {round(255 * brightest / white)} of "
            f"255. A run for such images needs --data.value_range 0 {2 ** brightest.bit_length() - 1}"
        )
    return image
