"""A picture's metadata. Only its orientation matters here, and the rest never keeps sound pixels from being read."""

import re
from typing import BinaryIO, NamedTuple

from PIL import ExifTags, Image

PNG_START, JPEG_START, JPEG_END = b"\x89PNG\r\n\x1a\n", b"\xff\xd8", b"\xff\xd9"
PNG_PIXELS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
JPEG_MARKER = re.compile(rb"\xff([\xc0-\xcf\xda-\xef\xfe])")
ORIENTATION_KEYS = ("exif", "Raw profile type exif", "xmp", "XML:com.adobe.xmp")  # of `Image.info`
START_OF_SCAN, FIRST_NOTE = 0xDA, 0xE0


class Bare(NamedTuple):
    content: bytes
    exif: bytes | None


def orientation(image: Image.Image) -> int:
    """EXIF's number from 1 to 8, and 1 where the picture has none that can be read."""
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
