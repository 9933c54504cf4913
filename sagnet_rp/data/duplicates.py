"""Pictures that are the same, or the same but for their size or compression."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.cluster.hierarchy import DisjointSet
from scipy.fft import dctn
from scipy.spatial import KDTree

from sagnet_rp.data.dataset import Sample
from sagnet_rp.data.threads import read_each
from sagnet_rp.files.progress import track

THUMBNAIL, DETAIL = 16, 64  # the sides at which two pictures are compared, first from memory and then from the files
NEIGHBOURS, RADIUS = 4, 0.3  # of the search among outlines, which have length 1
TYPICAL, WORST = 0.25, 1.5  # how far brightness may differ, on the whole and at one place, in units of the contrast
COLOUR = 10  # how far colour may differ on the whole, of 255


class Signature(NamedTuple):
    size: tuple[int, int]
    digest: bytes
    thumbnail: np.ndarray


def signature(image: Image.Image) -> Signature:
    return Signature(image.size, hashlib.sha256(image.tobytes()).digest(), _shrunk(image, THUMBNAIL))


def find_duplicates(
    signatures: Mapping[Sample, Signature], read: Callable[[Sample], Image.Image]
) -> list[list[Sample]]:
    """Sets of two or more, in the order of `signatures`."""
    twins = defaultdict(list)
    for sample, signed in signatures.items():
        twins[signed.size, signed.digest].append(sample)
    firsts = [same[0] for same in twins.values()]
    pairs = [(firsts[a], firsts[b]) for a, b in _candidates([signatures[sample].thumbnail for sample in firsts])]

    def alike_in_detail(pair: tuple[Sample, Sample]) -> bool:
        side = max(THUMBNAIL, min(DETAIL, *(min(signatures[sample].size) // 2 for sample in pair)))
        return _alike(*(_shrunk(read(sample), side) for sample in pair))

    joined = DisjointSet(firsts)
    for pair, alike in zip(pairs, track(read_each(alike_in_detail, pairs), "Comparing", len(pairs)), strict=True):
        if alike:
            joined.merge(*pair)
    sets: dict[Sample, list[Sample]] = defaultdict(list)
    for same in twins.values():
        sets[joined[same[0]]] += same
    return [members for members in sets.values() if len(members) > 1]


def _candidates(thumbnails: Sequence[np.ndarray]) -> Iterator[tuple[int, int]]:
    """A tree finds neighbours by outline, the 15 coarsest waves of brightness, so that few pairs are compared."""
    waves = [dctn(thumbnail[..., 0].astype(np.float32), norm="ortho")[:4, :4].ravel()[1:] for thumbnail in thumbnails]
    drawn = [number for number, outline in enumerate(waves) if np.linalg.norm(outline) > 1]  # a blank one has none
    if not drawn:
        return
    outlines = np.array([waves[number] / np.linalg.norm(waves[number]) for number in drawn])
    _, nearest = KDTree(outlines).query(outlines, NEIGHBOURS + 1, eps=1, distance_upper_bound=RADIUS)
    close = {(min(a, b), max(a, b)) for a, row in enumerate(nearest) for b in row if a != b and b < len(drawn)}
    for a, b in sorted(close):
        if _alike(thumbnails[drawn[a]], thumbnails[drawn[b]]):
            yield drawn[a], drawn[b]


def _shrunk(image: Image.Image, side: int) -> np.ndarray:
    return np.asarray(image.resize((side, side), Image.Resampling.BICUBIC).convert("YCbCr"))


def _alike(first: np.ndarray, second: np.ndarray) -> bool:
    difference, contrast = np.abs(first.astype(np.float32) - second), first[..., 0].std()
    brightness, colour = difference[..., 0], difference[..., 1:]
    typical = np.sqrt(np.square(brightness).mean())
    return bool(typical < TYPICAL * contrast and brightness.max() < WORST * contrast and colour.mean() < COLOUR)
