"""Segmentation masks, which public datasets keep beside their images, and which are no images to classify.

A name alone does not tell, since `mask` may be a class of faces. So a few of the files must also look like masks.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image

from sagnet_rp.errors import UserError
from sagnet_rp.files.cache import file_stamp
from sagnet_rp.files.images import read_image

WORDS = r"masks?|seg(mentations?|map)?|gt|ground[ _-]?truth|anno(tations?)?|labels?"
FOLDER_NAME = re.compile(rf"(.*[ _-])?({WORDS})", re.IGNORECASE)
FILE_NAME = re.compile(rf"(?P<before>.+)[ _.-]({WORDS})([ _-]?\d+)?|({WORDS})[ _-](?P<after>.+)", re.IGNORECASE)
LOOKED_AT, SIDE = 3, 64
MOST_COLOURS, FLAT_SHARE, BLACK_SHARE = 8, 0.9, 0.2


def masks_among(images: Sequence[Path]) -> set[Path]:
    """Return those of one folder's images that are the masks of others, as `x_mask.png` is of `x.jpg`."""
    stems = {path.stem for path in images}
    named = []
    for path in images:
        match = FILE_NAME.fullmatch(path.stem)
        if match and (match["before"] or match["after"]) in stems:
            named.append(path)
    return set(named) if look_like_masks(named) else set()


def look_like_masks(files: Sequence[Path]) -> bool:
    """Whether a few of these files each consist of a few flat colours, on a black ground that line drawings lack."""
    spread = files[:: max(1, len(files) // LOOKED_AT)][:LOOKED_AT]
    shares = [_flat_and_black_shares(path, file_stamp(path)) for path in spread]
    return all(flat >= FLAT_SHARE for flat, _ in shares) and any(black >= BLACK_SHARE for _, black in shares)


@lru_cache(maxsize=4096)
def _flat_and_black_shares(path: Path, stamp: str) -> tuple[float, float]:
    """Return the shares of an image that its commonest colours cover, and that black does, apart from JPEG's noise."""
    try:
        pixels = np.array(read_image(path).resize((SIDE, SIDE), Image.Resampling.NEAREST)).reshape(-1, 3)
    except UserError:
        return 0, 0
    pixels[pixels < 16] = 0
    pixels[pixels > 239] = 255
    _, counts = np.unique(pixels, axis=0, return_counts=True)
    return np.sort(counts)[-MOST_COLOURS:].sum() / len(pixels), (pixels == 0).all(1).mean()
