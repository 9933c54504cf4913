"""What a dataset holds, and what is wrong with it."""

import hashlib
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ImageOps

from sagnet_rp.data.contact_sheet import plot_contact_sheet
from sagnet_rp.data.dataset import Dataset, Sample
from sagnet_rp.data.images import read_image
from sagnet_rp.data.sources import open_dataset
from sagnet_rp.data.splits import Split, make_split
from sagnet_rp.data.threads import attempt_each
from sagnet_rp.errors import UserError
from sagnet_rp.files.progress import track
from sagnet_rp.settings.data import DataSettings

SHEET_CLASSES, THUMBNAIL = 30, 128


@dataclass(frozen=True)
class Duplicate:
    """Files with the same pixels."""

    files: list[str]
    roles: list[str]
    leaks: bool
    """They span training, validation and target; or, with no target named, domains, since any may be held out."""
    labels_differ: bool


@dataclass(frozen=True)
class DataReport:
    root: str
    images: int
    counts: dict[str, dict[str, int]]
    """By domain and class."""
    split: str | None
    roles: dict[str, dict[str, int]]
    """By domain: how many train, validate or are held out."""
    errors: list[str]
    duplicates: list[Duplicate]
    sheet: str

    @property
    def is_clean(self) -> bool:
        return not self.errors and not any(duplicate.leaks for duplicate in self.duplicates)


def check_data(settings: DataSettings, sheet: Path) -> DataReport:
    dataset = open_dataset(settings)
    dataset.require_domains(settings.target, "data.target")
    dataset.require_domains(settings.sources, "data.sources")
    errors = []
    try:
        split = make_split(dataset, settings)
    except UserError as error:  # the counts are what helps to mend it
        split = Split({}, {}, {}, "")
        errors.append(str(error))
    parts = {"train": split.train, "val": split.val, "target": split.target}
    role_of = {sample: role for role, domains in parts.items() for members in domains.values() for sample in members}

    twins = defaultdict(list)
    digests = track(attempt_each(_pixel_digest, dataset.samples), "Reading", len(dataset.samples))
    for sample, digest in zip(dataset.samples, digests, strict=True):
        if isinstance(digest, UserError):
            errors.append(str(digest))
        else:
            twins[digest].append(sample)
    _draw_sheet(dataset, [sample for same in twins.values() for sample in same], sheet)

    tally = Counter((sample.domain, sample.label) for sample in dataset.samples)
    return DataReport(
        root=str(dataset.root),
        images=len(dataset.samples),
        counts={domain: {label: tally[domain, label] for label in dataset.classes} for domain in dataset.domains},
        split=split.kind or None,
        roles={name: {role: len(part.get(name, ())) for role, part in parts.items()} for name in dataset.domains},
        errors=errors,
        duplicates=[_duplicate(same, role_of, bool(split.target)) for same in twins.values() if len(same) > 1],
        sheet=str(sheet),
    )


def _pixel_digest(sample: Sample) -> tuple[tuple[int, int], bytes]:
    image = read_image(Path(sample.path))
    return image.size, hashlib.sha256(image.tobytes()).digest()


def _duplicate(same: list[Sample], role_of: dict[Sample, str], has_target: bool) -> Duplicate:
    sides = {(role_of[sample], None if has_target else sample.domain) for sample in same if sample in role_of}
    roles = [role_of.get(sample, "unused") for sample in same]
    return Duplicate([sample.key for sample in same], roles, len(sides) > 1, len({s.label for s in same}) > 1)


def _draw_sheet(dataset: Dataset, readable: list[Sample], path: Path) -> None:
    """One picture of each domain and class. Of many classes, it shows an even selection."""
    classes = dataset.classes[:: -(-len(dataset.classes) // SHEET_CLASSES)]
    chosen = {(sample.domain, sample.label): sample for sample in reversed(readable) if sample.label in classes}
    cells = {
        key: np.asarray(ImageOps.pad(read_image(Path(sample.path)), (THUMBNAIL, THUMBNAIL), color="white"))
        for key, sample in chosen.items()
    }
    plot_contact_sheet(cells, dataset.domains, classes, path)
