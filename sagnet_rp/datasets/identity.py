"""An image is known by its content: its bytes, its pixels, and thumbnails that outlast resizing and compression.

Each file is decoded once for that, which also finds the broken ones.
"""

import hashlib
import json
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from sagnet_rp.datasets.copies import Identity, thumbnails
from sagnet_rp.datasets.dataset import Dataset, Sample
from sagnet_rp.datasets.splits import make_split
from sagnet_rp.errors import UserError, first_few
from sagnet_rp.files.cache import content_hashes, file_sha256, survey
from sagnet_rp.files.depth import BRIGHTEST, ValueRange
from sagnet_rp.files.images import read_image
from sagnet_rp.files.progress import notice
from sagnet_rp.files.threads import NAMED
from sagnet_rp.settings.data import DataSettings

HASH = 16  # characters


def examine(
    paths: Sequence[Path | str], value_range: ValueRange | None = None, tolerate_truncated: bool = False
) -> list[Identity | UserError]:
    """Return each file's identity, or why it cannot be read."""

    def read(path: Path) -> str:
        image = read_image(path, value_range, tolerate_truncated)
        pixels = hashlib.sha256(repr(image.size).encode() + image.tobytes()).hexdigest()[:HASH]
        return json.dumps([file_sha256(path)[:HASH], pixels, *thumbnails(image), image.info.get(BRIGHTEST, 0)])

    answers = survey(paths, read, f"identity 3 {value_range} {tolerate_truncated}", "Reading")
    return [Identity(*json.loads(answer)) if isinstance(answer, str) else answer for answer in answers]


def identify(samples: Sequence[Sample], settings: DataSettings) -> dict[Sample, Identity]:
    """Return each sample's identity. One error names every broken file."""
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
    """Return the dataset, with a record of the files that are tolerated or skipped, and without the skipped ones."""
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


def with_measured_range(dataset: Dataset, settings: DataSettings) -> DataSettings:
    """Return the settings with a range of values, whose white is the top of the bits that most training images fill."""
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


def contents_of(paths: Sequence[Path | str]) -> list[str]:
    """Return each file's `Identity.content` without decoding it. It is blank for a file that cannot be opened."""
    return [digest[:HASH] for digest in content_hashes(paths)]
