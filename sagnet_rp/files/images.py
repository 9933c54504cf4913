"""The one image reader: any ordinary image becomes upright 8-bit sRGB."""

import io
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeVar

from PIL import ExifTags, Image, ImageFile, ImageOps

from sagnet_rp.errors import UserError
from sagnet_rp.files.deep_formats import open_deep, open_deep_jpeg
from sagnet_rp.files.depth import DeepFile, ValueRange, of_pillow, to_eight_bits
from sagnet_rp.files.profiles import to_srgb
from sagnet_rp.files.threads import reserve_pixels

PNG_START, JPEG_START, JPEG_END = b"\x89PNG\r\n\x1a\n", b"\xff\xd8", b"\xff\xd9"
PNG_PIXELS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
JPEG_FRAMES = (0xC0, 0xC1, 0xC2, 0xC3)
JPEG_MARKER = re.compile(rb"\xff([\xc0-\xcf\xda-\xef\xfe])")
ORIENTATION_KEYS = ("exif", "Raw profile type exif", "xmp", "XML:com.adobe.xmp")  # of `Image.info`
START_OF_SCAN, FIRST_NOTE = 0xDA, 0xE0

T = TypeVar("T")
MAX_ASPECT = 500  # evaluation enlarges the shorter side, so a thin strip costs far more than its own pixels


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

    def measure(image: ImageFile.ImageFile | DeepFile) -> tuple[int, int]:
        if not isinstance(image, DeepFile) and image.format == "TIFF":  # Pillow turns it itself
            return image.size
        turn = image.orientation if isinstance(image, DeepFile) else orientation(image)
        return image.size[::-1] if turn >= 5 else image.size

    return _from_file(path, measure)


def read_image(path: Path, value_range: ValueRange | None = None, tolerate_truncated: bool = False) -> Image.Image:
    """A file as `upright_rgb` gives it. One that is cut short is refused, or else read as far as it goes."""

    def decode(image: ImageFile.ImageFile | DeepFile) -> Image.Image:
        reserve_pixels(image.size[0] * image.size[1])
        if isinstance(image, DeepFile):
            return _turned(to_srgb(to_eight_bits(image, value_range)), image.orientation).convert("RGB")
        _load(image, tolerate_truncated)
        return upright_rgb(image, value_range)

    return _from_file(path, decode, JPEG_END if tolerate_truncated else b"")


def upright_rgb(image: Image.Image, value_range: ValueRange | None = None) -> Image.Image:
    """Return upright 8-bit sRGB, with transparency laid over white. `value_range` applies above 8 bits."""
    image.load()
    turn, deep = orientation(image), of_pillow(image)
    image = _turned(to_srgb(to_eight_bits(deep, value_range) if deep else image), turn)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _turned(image: Image.Image, turn: int) -> Image.Image:
    """Pillow gets the one tag alone, since it would trip over damage in the others."""
    if turn == 1:
        return image
    bare = image.copy()
    bare.info = {key: value for key, value in image.info.items() if key not in ORIENTATION_KEYS}
    bare.getexif()[ExifTags.Base.Orientation] = turn
    ImageOps.exif_transpose(bare, in_place=True)
    return bare


def _from_file(path: Path, read: Callable[[ImageFile.ImageFile | DeepFile], T], jpeg_ending: bytes = b"") -> T:
    """What `read` makes of the file; if Pillow stumbles, of the file without its metadata."""
    try:
        with path.open("rb") as file:
            try:
                return read(_open(file))
            except Exception:
                if (bare := without_metadata(file, jpeg_ending)) is None:
                    raise
            return read(_open(io.BytesIO(bare.content), bare.exif))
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


def _open(file: BinaryIO, exif: bytes | None = None) -> ImageFile.ImageFile | DeepFile:
    image = open_deep(file) or _open_plain(file)
    width, height = image.size
    if width * height > 2 * (Image.MAX_IMAGE_PIXELS or math.inf):
        raise Image.DecompressionBombError
    if max(image.size) > MAX_ASPECT * min(image.size):
        raise UserError(f"{width} x {height} px is thinner than the limit of {MAX_ASPECT} to 1; crop it")
    if isinstance(image, DeepFile):
        start = file.read(len(PNG_START))
        if start != PNG_START and not (start.endswith(b"ftyp") and b"av1C" in file.read(4096)):
            return image
        header = _with_exif(Image.open(file), exif)  # Pillow reads what PNG and AVIF say about their pixels
        return image._replace(orientation=orientation(header), profile=header.info.get("icc_profile"))
    if image.format == "TIFF":  # loading would parse these, and fail on a bad one
        if not isinstance(image.info.get("xmp", b""), bytes):
            del image.info["xmp"]
        tags = image.getexif()
        for pointer in {ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo, ExifTags.IFD.Interop} & {*tags}:
            del tags[pointer]
    return _with_exif(image, exif)


def _open_plain(file: BinaryIO) -> ImageFile.ImageFile | DeepFile:
    """Open a file with Pillow. A JPEG above 8 bits shows only here, as a file that Pillow does not know."""
    try:
        return Image.open(file)
    except Image.UnidentifiedImageError:
        file.seek(0)
        content, place = file.read(), len(JPEG_START)
        while content.startswith(JPEG_START) and (marker := JPEG_MARKER.search(content, place)):
            fields = marker.end() + 2
            if marker[1][0] in JPEG_FRAMES and content[fields] > 8:
                return open_deep_jpeg(content, fields)
            place = marker.end() + int.from_bytes(content[marker.end() : fields])
        raise


def _with_exif(image: ImageFile.ImageFile, exif: bytes | None) -> ImageFile.ImageFile:
    if exif:
        image.info["exif"] = exif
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
