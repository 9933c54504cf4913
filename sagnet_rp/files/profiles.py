"""Embedded colour profiles. Networks are trained on sRGB, so every image is converted to that."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

MODES = {"RGB ": "RGB", "GRAY": "L", "CMYK": "CMYK"}  # Pillow's, by the colour space of a profile
TEST_COLOURS = np.random.default_rng(0).bytes(4 * 256)


def to_srgb(image: Image.Image) -> Image.Image:
    """Return the image in sRGB, with its transparency. Without a usable profile it is taken to be in sRGB already."""
    profile = image.info.get("icc_profile")
    transform = _transform(profile) if isinstance(profile, bytes) and profile else None
    if transform is None or transform.input_mode != _colour_mode(image):
        return image
    converted = transform.apply(image.convert(transform.input_mode))
    if image.has_transparency_data:
        converted.putalpha(image.convert("RGBA").getchannel("A"))
    converted.info = {key: value for key, value in image.info.items() if key not in ("icc_profile", "transparency")}
    return converted


def _colour_mode(image: Image.Image) -> str:
    if image.mode == "CMYK":
        return "CMYK"
    return "L" if image.mode in ("1", "L", "LA") else "RGB"


@lru_cache(maxsize=32)
def _transform(profile: bytes) -> ImageCms.ImageCmsTransform | None:
    """Return the conversion to sRGB, or None if the profile is damaged or is itself a form of sRGB."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        mode = MODES[source.profile.xcolor_space]
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, KeyError, UnicodeError, ImageCms.PyCMSError):
        return None
    colours = Image.frombytes(mode, (256, 1), TEST_COLOURS)
    change = np.asarray(transform.apply(colours), int) - np.asarray(colours.convert("RGB"))
    return transform if np.abs(change).max() > 1 else None
