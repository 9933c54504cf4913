"""An image is known by its content: its bytes, its pixels, and a thumbnail that outlasts resizing and compression.

Each file is decoded once for that, which also finds the broken ones.
"""

import hashlib
import json
from base64 import b64decode, b64encode
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from sagnet_rp.datasets.dataset import Dataset, Sample
from sagnet_rp.datasets.splits import make_split
from sagnet_rp.errors import UserError, first_few
from sagnet_rp.files.cache import file_sha256, survey
from sagnet_rp.files.depth import BRIGHTEST, ValueRange
from sagnet_rp.files.images import read_image
from sagnet_rp.files.progress import notice
from sagnet_rp.files.threads import NAMED
from sagnet_rp.settings.data import DataSettings

HASH = 16  # characters
SIDE, COLOUR_SIDE = 12, 3  # of the thumbnail's brightness, and of its colour
CODEC_ERROR, CONTRAST_SHARE = 1.3, 0.03  # how far a copy's brightness may differ: grey levels, and of its contrast
PEAK, COLOUR = 4, 3  # how many times that at one place, and how many levels in colour
MOST_COPIES = 8
"""An image that resembles more than this many others is a frame of a fixed camera, and is known by its pixels alone."""


class Identity(NamedTuple):
    """Hashes of the file and of its pixels, and the thumbnail in base64. Only the first is always known."""

    content: str
    pixels: str = ""
    thumbnail: str = ""
    brightest: int = 0
    """The largest value of an image of more than 8 bits."""


def examine(
    paths: Sequence[Path | str], value_range: ValueRange | None = None, tolerate_truncated: bool = False
) -> list[Identity | UserError]:
    """Each file's identity, or why it cannot be read."""

    def read(path: Path) -> str:
        image = read_image(path, value_range, tolerate_truncated)
        small = image.resize((SIDE, SIDE), Image.Resampling.BICUBIC).convert("YCbCr")
        planes = np.asarray(small)[..., 0], np.asarray(small.reduce(SIDE // COLOUR_SIDE))[..., 1:]
        thumbnail = b64encode(b"".join(plane.tobytes() for plane in planes)).decode()
        pixels = hashlib.sha256(repr(image.size).encode() + image.tobytes()).hexdigest()[:HASH]
        return json.dumps([file_sha256(path)[:HASH], pixels, thumbnail, image.info.get(BRIGHTEST, 0)])

    answers = survey(paths, read, f"identity 2 {value_range} {tolerate_truncated}", "Reading")
    return [Identity(*json.loads(answer)) if isinstance(answer, str) else answer for answer in answers]


def identify(samples: Sequence[Sample], settings: DataSettings) -> dict[Sample, Identity]:
    """One message names every broken file."""
    found = examine([sample.path for sample in samples], settings.value_range, settings.broken == "tolerate")
    if not (faults := [str(one) for one in found if isinstance(one, UserError)]):
        return {sample: one for sample, one in zip(samples, found, strict=True) if isinstance(one, Identity)}
    advice = f"Mend or remove {'it' if len(faults) == 1 else 'them'}, or leave such files out with --data.broken skip"
    if settings.broken == "refuse" and any("truncated" in fault for fault in faults):
        advice += ". --data.broken tolerate reads what there is of a file that is cut short"
    if len(faults) > NAMED:
        advice += ". `sagnet-rp data check --json` lists them all"
    raise UserError(f"{first_few(faults, NAMED)}. {advice}")


def _faults(samples: Collection[Sample], settings: DataSettings, tolerate_truncated: bool) -> dict[Sample, UserError]:
    found = examine([sample.path for sample in samples], settings.value_range, tolerate_truncated)
    return {sample: one for sample, one in zip(samples, found, strict=True) if isinstance(one, UserError)}


def settle_broken(dataset: Dataset, settings: DataSettings) -> Dataset:
    """The dataset, with a record of the files that are tolerated or skipped, and without the skipped ones."""
    if settings.broken == "refuse":
        return dataset
    faults = _faults(dataset.all_samples, settings, tolerate_truncated=False)
    if settings.broken == "tolerate":
        hopeless = _faults(faults, settings, tolerate_truncated=True)
        cut = [sample.key for sample in faults if sample not in hopeless]
        if cut:
            notice(f"Cut short, and read as far as they go: {first_few(cut)}")
        return replace(dataset, broken=cut)
    if faults.keys() >= {*dataset.samples}:
        raise UserError(f"{dataset.root}: no image can be read: {first_few([*faults.values()])}")
    if faults:
        notice(f"Left out, since they cannot be read: {first_few([*faults.values()])}")
    return replace(dataset.without(faults), broken=[sample.key for sample in faults])


def copy_sets(images: Sequence[Identity], groups: Sequence[str] = ()) -> list[int]:
    """A number for each image, which its copies share. Given each image's group, its members share it too."""
    pairs = [*_alike(images)]
    for marks in ([image.content for image in images], [image.pixels for image in images], groups):
        first: dict[str, int] = {}
        pairs += [(first.setdefault(mark, row), row) for row, mark in enumerate(marks) if mark]
    links = coo_array((np.ones(len(pairs)), np.reshape(pairs, (-1, 2)).T.astype(int)), shape=(len(images),) * 2)
    return connected_components(links, directed=False)[1].tolist()


def _alike(images: Sequence[Identity]) -> Iterator[tuple[int, int]]:
    """A tree of still coarser thumbnails finds each image's neighbours, so that few pairs are compared."""
    rows = [*{image.pixels: row for row, image in enumerate(images) if image.thumbnail}.values()]
    if not rows:
        return
    thumbnails = np.array([np.frombuffer(b64decode(images[row].thumbnail), np.uint8) for row in rows], np.float32)
    contrast = thumbnails[:, : SIDE**2].std(1)
    tolerance = np.minimum(CODEC_ERROR + CONTRAST_SHARE * contrast, contrast / 2)
    coarse = thumbnails[:, : SIDE**2].reshape(-1, 4, SIDE // 4, 4, SIDE // 4).mean((2, 4)).reshape(-1, 16)
    _, nearest = KDTree(coarse).query(coarse, 2 * MOST_COPIES, eps=1, distance_upper_bound=6 * tolerance.max() + 1)
    alike = (nearest < len(rows)) & (nearest != np.arange(len(rows))[:, None])
    for column, neighbours in zip(alike.T, nearest.T, strict=True):
        own = np.flatnonzero(column)
        brightness, colour = np.hsplit(np.abs(thumbnails[own] - thumbnails[neighbours[own]]), [SIDE**2])
        typical = np.maximum(np.sqrt(np.square(brightness).mean(1)), brightness.max(1) / PEAK)
        column[own] = (typical < tolerance[own]) & (colour.mean(1) < COLOUR)
    crowded = alike.sum(1) > MOST_COPIES
    for own, place in zip(*alike.nonzero(), strict=True):
        if not crowded[own] and not crowded[nearest[own, place]]:
            yield rows[own], rows[nearest[own, place]]


def with_measured_range(dataset: Dataset, settings: DataSettings) -> DataSettings:
    """Where no range is given, white is the top of the bits that the training images fill. A few may outshine it."""
    if settings.value_range:
        return settings
    bits = {}
    for domain, samples in make_split(dataset, settings).train.items():
        found = examine([sample.path for sample in samples], None, settings.broken == "tolerate")
        if tops := [one.brightest for one in found if isinstance(one, Identity) and one.brightest]:
            bits[domain] = max(8, int(np.quantile(tops, 0.95, method="higher")).bit_length())
    if not bits:
        return settings
    if max(bits.values()) - min(bits.values()) > 2:
        raise UserError(
            "the sources' images fill different numbers of bits "
            f"({first_few([f'{n} in {d}' for d, n in bits.items()])}), "
            "so some would be nearly black. Convert them to one depth, or name black and white with --data.value_range"
        )
    if max(bits.values()) == 16:
        return settings
    measured = 0.0, 2.0 ** max(bits.values()) - 1
    return settings.model_copy(update={"value_range": measured, "measured_range": measured})
