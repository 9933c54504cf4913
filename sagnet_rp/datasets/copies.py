"""Which images are copies of one another, or near-identical frames of one scene.

Small thumbnails propose pairs, and larger ones decide. A copy differs from its original by noise that is spread over
the whole image, and by a little more at edges. Two parts on one fixture differ much more than that at some place.
"""

import io
from base64 import b64decode, b64encode
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from PIL import Image

SIDE, COLOUR_SIDE = 12, 3  # of the small thumbnail's brightness, and of its colour
DETAIL_SIDE, DETAIL_COLOUR_SIDE = 64, 16  # the same for the large one
NEIGHBOURS = 16

CODEC_ERROR, CONTRAST_SHARE = 1.3, 0.03  # how far a copy's small thumbnail may differ: in levels, and of its contrast
PEAK, COLOUR_ERROR = 4, 3  # how many times that at one place, and how many levels in colour
LOOSENESS = 3  # how many times further the small thumbnails may differ, where large ones then decide
CROWD = 8  # an image with more look-alikes than this comes from a fixed camera

LEVELS, COLOUR_LEVELS = 4, 7  # how far a copy's large thumbnail may differ anywhere
NOISE_FACTOR = 8  # or this many times its median difference, which is 5.4 deviations of Gaussian noise
EDGE_SHARE = 0.25  # and further by this share of the local range of values
CELL = 3  # the fewest pixels along a side that a compared value averages


class Identity(NamedTuple):
    """What an image is known by. An old or exported record may have only the hashes."""

    content: str
    """The hash of the file."""
    pixels: str = ""
    """The hash of its decoded pixels."""
    thumbnail: str = ""
    detail: str = ""
    """A larger thumbnail."""
    brightest: int = 0
    """The largest value of an image of more than 8 bits."""


def thumbnails(image: Image.Image) -> tuple[str, str]:
    """Return the small and the large thumbnail of an RGB image, as text."""
    small = image.resize((SIDE, SIDE), Image.Resampling.BICUBIC).convert("YCbCr")
    planes = np.asarray(small)[..., 0], np.asarray(small.reduce(SIDE // COLOUR_SIDE))[..., 1:]
    thumbnail = b64encode(b"".join(plane.tobytes() for plane in planes)).decode()

    large = image.resize((DETAIL_SIDE, DETAIL_SIDE), Image.Resampling.BILINEAR).convert("YCbCr")
    colours = np.asarray(large.reduce(DETAIL_SIDE // DETAIL_COLOUR_SIDE))[..., 1:].transpose(2, 0, 1)
    rows = np.vstack([np.asarray(large)[..., 0], colours.reshape(-1, DETAIL_SIDE)])
    Image.fromarray(rows).save(packed := io.BytesIO(), "PNG", compress_level=1)
    return thumbnail, f"{min(image.size)} {b64encode(packed.getvalue()).decode()}"


def copy_sets(images: Sequence[Identity], groups: Sequence[str] = ()) -> list[int]:
    """Return a number for each image, which its copies share. Given each image's group, its members share it too.

    Sets are numbered in the order of their first images. A run of frames is one set, however far its ends differ.
    """
    from scipy.cluster.hierarchy import DisjointSet  # which `predict` should not wait for

    sets = DisjointSet(range(len(images)))
    for marks in ([image.content for image in images], [image.pixels for image in images], groups):
        first_with: dict[str, int] = {}
        for row, mark in enumerate(marks):
            if mark:
                sets.merge(first_with.setdefault(mark, row), row)
    for first, second in look_alikes(images):
        details = images[first].detail, images[second].detail
        if not sets.connected(first, second) and (not all(details) or _same_scene(*sorted(details))):
            sets.merge(first, second)
    numbers: dict[int, int] = {}
    return [numbers.setdefault(sets[row], len(numbers)) for row in range(len(images))]


def look_alikes(images: Sequence[Identity]) -> Iterator[tuple[int, int]]:
    """Yield the pairs of rows that may be copies. Without large thumbnails to check, only certain ones count."""
    by_pixels = {image.pixels: row for row, image in enumerate(images) if image.thumbnail}
    by_pixels |= {image.pixels: row for row, image in enumerate(images) if image.detail}
    rows = np.array([*by_pixels.values()])
    if len(rows) < 2:
        return
    nearest, distances = _nearest_thumbnails([images[row].thumbnail for row in rows])
    has_detail = np.array([bool(images[row].detail) for row in rows])
    is_crowded = (distances < 1).sum(1) > CROWD

    can_be_checked = has_detail[:, None] & has_detail[nearest]
    is_certain = (distances < 1) & ~is_crowded[:, None] & ~is_crowded[nearest]
    own, places = np.where(can_be_checked, distances < LOOSENESS, is_certain).nonzero()
    yield from zip(rows[own].tolist(), rows[nearest[own, places]].tolist(), strict=True)

    # In a crowd, the small thumbnails cannot even say which images are the nearest.
    crowd = rows[has_detail & ((distances < LOOSENESS).sum(1) > CROWD)]
    for first, second in _nearest_details([images[row].detail for row in crowd]):
        yield int(crowd[first]), int(crowd[second])


def _nearest_thumbnails(packed: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return each image's neighbours `(N, K)`, and their distances in units of what a copy's may be.

    A tree of still coarser thumbnails finds them, so that few pairs are compared.
    """
    from scipy.spatial import KDTree

    values = np.array([np.frombuffer(b64decode(text), np.uint8) for text in packed], np.float32)
    contrast = values[:, : SIDE**2].std(1)
    tolerance = np.minimum(CODEC_ERROR + CONTRAST_SHARE * contrast, contrast / 2).clip(min=1e-6)
    coarse = values[:, : SIDE**2].reshape(-1, 4, SIDE // 4, 4, SIDE // 4).mean((2, 4)).reshape(-1, 16)
    reach = 4 * LOOSENESS * tolerance.max() + 1
    _, nearest = KDTree(coarse).query(coarse, NEIGHBOURS, eps=1, distance_upper_bound=reach)

    is_other = (nearest < len(packed)) & (nearest != np.arange(len(packed))[:, None])
    distances = np.full(nearest.shape, np.inf)
    for place in range(NEIGHBOURS):
        own = np.flatnonzero(is_other[:, place])
        brightness, colour = np.hsplit(np.abs(values[own] - values[nearest[own, place]]), [SIDE**2])
        typical = np.maximum(np.sqrt(np.square(brightness).mean(1)), brightness.max(1) / PEAK)
        distances[own, place] = np.where(colour.mean(1) < COLOUR_ERROR, typical / tolerance[own], np.inf)
    return np.where(is_other, nearest, 0), distances


def _nearest_details(details: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Yield each image with its few nearest by their large thumbnails, as a random projection of those sees them."""
    if len(details) <= CROWD:
        return
    projection = np.random.default_rng(0).standard_normal((DETAIL_SIDE**2, 128), np.float32)
    points = np.array([_unpacked(text)[1].ravel() @ projection for text in details])
    points -= points.mean(0)
    lengths = np.square(points).sum(1)
    for start in range(0, len(points), 1024):
        distances = lengths - 2 * points[start : start + 1024] @ points.T
        for row, others in enumerate(distances.argpartition(CROWD, axis=1)[:, :CROWD].tolist(), start):
            yield from ((row, other) for other in others if other != row)


@lru_cache(maxsize=2048)
def _unpacked(detail: str) -> tuple[int, np.ndarray, np.ndarray]:
    """Return the image's shorter side, and its large thumbnail's brightness `(1, H, W)` and colours `(2, h, w)`."""
    shorter_side, packed = detail.split()
    rows = np.asarray(Image.open(io.BytesIO(b64decode(packed))), np.float32)
    colours = rows[DETAIL_SIDE:].reshape(2, DETAIL_COLOUR_SIDE, DETAIL_COLOUR_SIDE)
    return int(shorter_side), rows[None, :DETAIL_SIDE], colours


@lru_cache(maxsize=200_000)
def _same_scene(first: str, second: str) -> bool:
    """Whether two large thumbnails differ nowhere by more than noise, compression and resizing explain."""
    first_side, first_brightness, first_colours = _unpacked(first)
    second_side, second_brightness, second_colours = _unpacked(second)
    cells = min(first_side, second_side) / (CELL if first_side == second_side else 2 * CELL)
    side = next((side for side in (64, 32) if side <= cells), 16)
    if not _share_a_pattern(_reduced(first_brightness, side), _reduced(second_brightness, side)):
        return False
    colour_side = min(side // 2, DETAIL_COLOUR_SIDE)
    has_same_brightness = _agree(_reduced(first_brightness, side), _reduced(second_brightness, side), LEVELS)
    return has_same_brightness and _agree(
        _reduced(first_colours, colour_side), _reduced(second_colours, colour_side), COLOUR_LEVELS
    )


def _reduced(planes: np.ndarray, side: int) -> np.ndarray:
    factor = planes.shape[1] // side
    return planes.reshape(-1, side, factor, side, factor).mean((2, 4))


def _share_a_pattern(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two images differ by less than each varies. Frames of nothing but noise show no scene to share."""
    return bool((first - second).std() < 0.7 * min(first.std(), second.std()))


def _agree(first: np.ndarray, second: np.ndarray, levels: float) -> bool:
    """Whether two sets of planes `(C, H, W)` agree everywhere but for a common offset."""
    from scipy.ndimage import morphological_gradient

    difference = first - second
    gaps = np.abs(difference - np.median(difference))
    # An edge that only one image has, such as a scratch, must not excuse itself.
    shared_edges = np.minimum(morphological_gradient(first, (1, 3, 3)), morphological_gradient(second, (1, 3, 3)))
    noise = np.clip(NOISE_FACTOR * np.median(gaps), levels, 3 * levels)
    return bool((gaps <= noise + EDGE_SHARE * shared_edges).all())
