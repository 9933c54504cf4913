"""The one image reader: any ordinary picture becomes upright 8-bit RGB."""

import os
from collections.abc import Container, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from sagnet_rp.errors import UserError

SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".jfif", ".jpe", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)


def is_junk(name: str) -> bool:
    """Whether a file or folder is one that operating systems and archivers leave behind."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "__pycache__")


def find_images(folder: Path, suffixes: Container[str] = SUFFIXES) -> list[Path]:
    """All pictures below `folder`, sorted. Symbolic links are followed, but never in a circle."""
    return sorted(_walk(folder, suffixes, frozenset()), key=lambda path: path.parts)


def _walk(folder: Path, suffixes: Container[str], ancestors: frozenset[Path]) -> Iterator[Path]:
    real = folder.resolve()
    if real in ancestors:
        return
    for entry in list(os.scandir(folder)):
        if is_junk(entry.name):
            continue
        path = folder / entry.name
        if entry.is_dir():
            yield from _walk(path, suffixes, ancestors | {real})
        elif path.suffix.lower() in suffixes:
            yield path


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            yield image
    except Image.UnidentifiedImageError:
        raise UserError(f"{path}: not a picture in a known format") from None
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise UserError(f"{path}: cannot read the picture ({getattr(error, 'strerror', None) or error})") from None


def image_size(path: Path) -> tuple[int, int]:
    """Upright (width, height), without decoding the picture."""
    with _opened(path) as image:
        if image.format == "TIFF":  # Pillow has turned it already
            return image.size
        # The base class reads the header alone; PNG's own getexif decodes every pixel.
        on_its_side = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1) in (5, 6, 7, 8)
        return (image.height, image.width) if on_its_side else image.size


def read_image(path: Path) -> Image.Image:
    """A file as `upright_rgb` gives it."""
    with _opened(path) as stored:
        return upright_rgb(stored)


def upright_rgb(image: Image.Image) -> Image.Image:
    """Upright 8-bit RGB. Sixteen bits are scaled to eight, and transparency is laid over white."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I") or image.mode == "F":
        image = _to_eight_bits(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _to_eight_bits(image: Image.Image) -> Image.Image:
    values = np.asarray(image, dtype=np.float32)
    white = 1 if image.mode == "F" else 65535
    if not 0 <= values.min() <= values.max() <= white:
        raise ValueError(f"its values run from {values.min():g} to {values.max():g}; scale them to 0..{white}")
    return Image.fromarray(np.rint(values * (255 / white)).astype(np.uint8))
