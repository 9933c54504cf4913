"""The one image reader: any ordinary picture becomes upright 8-bit RGB."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, TypeVar

from PIL import ExifTags, Image, ImageFile

from sagnet_rp.data.depth import ValueRange, has_deep_colour, is_deep_grey, join_low_bytes, to_eight_bits
from sagnet_rp.data.metadata import JPEG_END, ORIENTATION_KEYS, orientation, without_metadata
from sagnet_rp.data.threads import reserve_pixels
from sagnet_rp.data.walk import SUFFIXES, find_images
from sagnet_rp.errors import UserError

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


def image_size(path: Path) -> tuple[int, int]:
    """Upright (width, height), without decoding the picture."""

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


def upright_rgb(image: Image.Image, value_range: ValueRange | None = None, name: object = "A picture") -> Image.Image:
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
        reason = "not a picture in a known format" if path.stat().st_size else "the file is empty"
    except Image.DecompressionBombError:
        reason = f"the picture has more than {2 * (Image.MAX_IMAGE_PIXELS or 0):,} pixels; shrink it"
    except UserError as error:
        reason = str(error)
    except MemoryError:
        raise
    except Exception as error:  # Pillow's parsers answer damage with errors of every type
        reason = f"cannot read the picture ({getattr(error, 'strerror', None) or error})"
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
    """Pillow's own switch for cut files holds for the whole process, and so for other threads' pictures too."""
    try:
        image.load()
    except OSError as error:
        if not tolerate_truncated or image.format == "JPEG" or "image file is truncated" not in str(error):
            raise
        image.tile = []  # nothing is left to decode
        if image.format == "TIFF":
            image.load_end()
