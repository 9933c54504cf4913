"""The one image reader: any ordinary image becomes upright 8-bit RGB."""

import io
import re
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeVar

import numpy as np
from PIL import ExifTags, Image, ImageFile

from sagnet_rp.errors import UserError
from sagnet_rp.files.progress import notice
from sagnet_rp.files.threads import reserve_pixels
from sagnet_rp.files.walk import SUFFIXES, find_images

ValueRange = tuple[float, float]
WHITE = 65535
DIM = 2**14  # cameras and scanners store 10, 12 or 14 bits in 16
BRIGHTEST = "brightest 16-bit value"  # a key of `Image.info`, where no range was given
OTHER_BYTE = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
told_of_dim = threading.Lock()  # taken by the first image that is dim, so that a folder of them gives one notice
PNG_START, JPEG_START, JPEG_END = b"\x89PNG\r\n\x1a\n", b"\xff\xd8", b"\xff\xd9"
PNG_PIXELS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
JPEG_MARKER = re.compile(rb"\xff([\xc0-\xcf\xda-\xef\xfe])")
ORIENTATION_KEYS = ("exif", "Raw profile type exif", "xmp", "XML:com.adobe.xmp")  # of `Image.info`
START_OF_SCAN, FIRST_NOTE = 0xDA, 0xE0
__all__ = ["SUFFIXES", "find_images", "image_size", "read_image", "upright_rgb"]

T = TypeVar("T")
Opener = Callable[[], ImageFile.ImageFile]
MAX_ASPECT = 500  # evaluation enlarges the shorter side, so a thin strip costs far more than its own pixels
TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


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
    """Scale a grey image's values, or `colour`. Those beyond a given range become black or white."""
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


class Bare(NamedTuple):
    content: bytes
    exif: bytes | None


def orientation(image: Image.Image) -> int:
    """EXIF's number from 1 to 8, and 1 where the image has none that can be read."""
    try:
        # The base class reads the header alone; PNG's own getexif decodes every pixel.
        number = int(Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1))
    except Exception:
        return 1
    return number if 1 <= number <= 8 else 1


def without_metadata(file: BinaryIO, jpeg_ending: bytes) -> Bare | None:
    """A PNG or JPEG file with only the parts that hold its pixels, and its EXIF block apart. None for other files."""
    file.seek(0)
    start = file.read(len(PNG_START))
    if start == PNG_START:
        return _bare_png(start + file.read())
    return _bare_jpeg(start + file.read(), jpeg_ending) if start.startswith(JPEG_START) else None


def _bare_png(content: bytes) -> Bare:
    kept, exif, place = [PNG_START], None, len(PNG_START)
    while place + 8 <= len(content):
        kind, end = content[place + 4 : place + 8], place + 12 + int.from_bytes(content[place : place + 4])
        if kind in PNG_PIXELS:
            kept.append(content[place:end])
        elif kind == b"eXIf":
            exif = content[place + 8 : end - 4]
        place = end
    return Bare(b"".join(kept), exif)


def _bare_jpeg(content: bytes, ending: bytes) -> Bare:
    kept, exif, place = [JPEG_START], None, len(JPEG_START)
    while (marker := JPEG_MARKER.search(content, place)) and marker[1][0] != START_OF_SCAN:
        place = marker.end() + int.from_bytes(content[marker.end() : marker.end() + 2])
        segment = content[marker.start() : place]
        names_colour_space = segment[4:].startswith((b"Adobe", b"JFIF")) and len(segment) >= 16
        if marker[1][0] < FIRST_NOTE or names_colour_space:
            kept.append(segment)
        elif segment[4:].startswith(b"Exif\0\0"):
            exif = exif or segment[4:]
    return Bare(b"".join([*kept, content[place:], ending]), exif)


def image_size(path: Path) -> tuple[int, int]:
    """Upright (width, height), without decoding the image."""

    def measure(opener: Opener) -> tuple[int, int]:
        image = opener()
        on_its_side = image.format != "TIFF" and orientation(image) >= 5  # Pillow turns a TIFF itself
        return (image.height, image.width) if on_its_side else image.size

    return _from_file(path, measure)


def read_image(path: Path, value_range: ValueRange | None = None, tolerate_truncated: bool = False) -> Image.Image:
    """A file as `upright_rgb` gives it. One that is cut short is refused, or else read as far as it goes."""

    def decode(opener: Opener) -> Image.Image:
        image = opener()
        reserve_pixels(image.width * image.height)
        deep = has_deep_colour(image)
        _load(image, tolerate_truncated)
        if not deep:
            return upright_rgb(image, value_range, path)
        values = join_low_bytes(image, opener(), lambda again: _load(again, tolerate_truncated))
        return upright_rgb(to_eight_bits(image, values, value_range, path))

    return _from_file(path, decode, JPEG_END if tolerate_truncated else b"")


def upright_rgb(image: Image.Image, value_range: ValueRange | None = None, name: object = "An image") -> Image.Image:
    """Upright 8-bit RGB, with transparency laid over white. `value_range` is black and white at more than 8 bits."""
    image.load()
    if turn := TURNS.get(orientation(image)):
        image = image.transpose(turn)
        image.info = {key: value for key, value in image.info.items() if key not in ORIENTATION_KEYS}
    if is_deep_grey(image):
        image = to_eight_bits(image, None, value_range, name)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _from_file(path: Path, read: Callable[[Opener], T], jpeg_ending: bytes = b"") -> T:
    """What `read` makes of the file; if Pillow stumbles, of the file without its metadata."""
    try:
        with path.open("rb") as file:
            try:
                return read(lambda: _open(file))
            except Exception:
                if (bare := without_metadata(file, jpeg_ending)) is None:
                    raise
            return read(lambda: _open(io.BytesIO(bare.content), bare.exif))
    except Image.UnidentifiedImageError:
        reason = "not an image in a known format" if path.stat().st_size else "the file is empty"
    except Image.DecompressionBombError:
        reason = f"the image has more than {2 * (Image.MAX_IMAGE_PIXELS or 0):,} pixels; shrink it"
    except UserError as error:
        reason = str(error)
    except MemoryError:
        raise
    except Exception as error:  # Pillow's parsers answer damage with errors of every type
        reason = f"cannot read the image ({getattr(error, 'strerror', None) or error})"
    raise UserError(f"{path}: {reason}")


def _open(file: BinaryIO, exif: bytes | None = None) -> ImageFile.ImageFile:
    image = Image.open(file)
    if max(image.size) > MAX_ASPECT * min(image.size):
        raise UserError(f"{image.width} x {image.height} px is thinner than the limit of {MAX_ASPECT} to 1; crop it")
    if exif:
        image.info["exif"] = exif
    if image.format == "TIFF":  # loading would parse these, and fail on a bad one
        if not isinstance(image.info.get("xmp", b""), bytes):
            del image.info["xmp"]
        tags = image.getexif()
        for pointer in {ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo, ExifTags.IFD.Interop} & {*tags}:
            del tags[pointer]
    return image


def _load(image: ImageFile.ImageFile, tolerate_truncated: bool) -> None:
    """Pillow's own switch for cut files holds for the whole process, and so for other threads' images too."""
    try:
        image.load()
    except OSError as error:
        if not tolerate_truncated or image.format == "JPEG" or "image file is truncated" not in str(error):
            raise
        image.tile = []  # nothing is left to decode
        if image.format == "TIFF":
            image.load_end()
