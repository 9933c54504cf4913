"""What a dataset holds, and what is wrong with it."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from sagnet_rp.data.broken import settle_broken
from sagnet_rp.data.cautions import dim_domains, missing_classes, small_validation
from sagnet_rp.data.contact_sheet import plot_contact_sheet
from sagnet_rp.data.dataset import Dataset, Sample
from sagnet_rp.data.depth import BRIGHTEST
from sagnet_rp.data.duplicates import Signature, find_duplicates, signature
from sagnet_rp.data.images import read_image
from sagnet_rp.data.sources import read_dataset
from sagnet_rp.data.splits import Split, make_split, members_of
from sagnet_rp.data.threads import attempt_each
from sagnet_rp.errors import UserError
from sagnet_rp.files.progress import track
from sagnet_rp.settings.data import DataSettings

SHEET_CELLS, THUMBNAIL = 30, 128


@dataclass(frozen=True)
class Duplicate:
    """Files that show one picture."""

    files: list[str]
    roles: list[str]
    leaks: bool
    """They span training, validation and target; or, with no target named, domains, since any may be held out."""
    labels_differ: bool
    exact: bool
    """They have the same pixels, and none is a resized or recompressed copy."""
    fails: bool
    """The leak is between equal pixels, or between domains. Within a domain, a likeness may be a fixed camera's."""


@dataclass(frozen=True)
class DataReport:
    root: str
    layout: str
    images: int
    unlabelled: dict[str, int]
    counts: dict[str, dict[str, int]]
    """By domain and class."""
    split: str | None
    roles: dict[str, dict[str, int]]
    """By domain: how many train, validate or are held out."""
    errors: list[str]
    warnings: list[str]
    broken_files: list[str]
    """Those that `data.broken` tolerates or leaves out."""
    duplicates: list[Duplicate]
    sheet: str

    @property
    def is_clean(self) -> bool:
        return not self.errors and not any(duplicate.fails for duplicate in self.duplicates)


def check_data(settings: DataSettings, sheet: Path) -> DataReport:
    dataset = settle_broken(read_dataset(settings), settings)
    dataset.require_domains([name for name in settings.target if name not in dataset.unlabelled], "data.target")
    dataset.require_domains(settings.sources, "data.sources")
    errors = []
    try:
        split = make_split(dataset, settings)
    except UserError as error:  # the counts are what helps to mend it
        split = Split({}, {}, {}, "")
        errors.append(str(error))
    parts = {"train": split.train, "val": split.val, "target": split.target}
    role_of = {sample: role for role, domains in parts.items() for sample in members_of(domains)}

    def read(sample: Sample) -> Image.Image:
        return read_image(Path(sample.path), settings.value_range, settings.broken == "tolerate")

    def examine(sample: Sample) -> tuple[Signature, int]:
        image = read(sample)
        return signature(image), image.info.get(BRIGHTEST, 0)

    signatures, brightest, samples = {}, {}, dataset.all_samples
    readings = track(attempt_each(examine, samples), "Reading", len(samples))
    for sample, reading in zip(samples, readings, strict=True):
        if isinstance(reading, UserError):
            errors.append(str(reading))
        else:
            signatures[sample], brightest[sample] = reading
    _draw_sheet(dataset, [*signatures], read, sheet)

    tally = Counter((sample.domain, sample.label) for sample in dataset.samples)
    duplicates = find_duplicates(signatures, read)
    return DataReport(
        root=str(dataset.root),
        layout=dataset.layout,
        images=len(dataset.samples),
        unlabelled={domain: len(members) for domain, members in dataset.unlabelled.items()},
        counts={domain: {label: tally[domain, label] for label in dataset.classes} for domain in dataset.domains},
        split=split.kind or None,
        roles={name: {role: len(part.get(name, ())) for role, part in parts.items()} for name in dataset.domains},
        errors=errors,
        warnings=[
            *dataset.warnings,
            *dim_domains(brightest),
            *missing_classes(dataset, split),
            *small_validation(split),
        ],
        broken_files=dataset.broken,
        duplicates=[_duplicate(same, signatures, role_of, bool(split.target)) for same in duplicates],
        sheet=str(sheet),
    )


def _duplicate(
    same: list[Sample], signatures: dict[Sample, Signature], role_of: dict[Sample, str], has_target: bool
) -> Duplicate:
    side_of = {sample: (role_of[sample], None if has_target else sample.domain) for sample in same if sample in role_of}
    sides_by_pixels = defaultdict(set)
    for sample, side in side_of.items():
        sides_by_pixels[signatures[sample][:2]].add(side)
    leaks, across_domains = len({*side_of.values()}) > 1, len({sample.domain for sample in side_of}) > 1
    return Duplicate(
        files=[sample.key for sample in same],
        roles=[role_of.get(sample, "unused" if sample.label else "unlabelled") for sample in same],
        leaks=leaks,
        labels_differ=len({sample.label for sample in same} - {""}) > 1,
        exact=len({signatures[sample][:2] for sample in same}) == 1,
        fails=(leaks and across_domains) or any(len(sides) > 1 for sides in sides_by_pixels.values()),
    )


def _draw_sheet(dataset: Dataset, readable: list[Sample], read: Callable[[Sample], Image.Image], path: Path) -> None:
    """One picture of each domain and class. Of many, it shows an even selection."""
    domains, classes = (names[:: -(-len(names) // SHEET_CELLS)] for names in (dataset.domains, dataset.classes))
    chosen = {(s.domain, s.label): s for s in reversed(readable) if s.label in classes and s.domain in domains}
    cells = {key: np.asarray(_tile(read(sample))) for key, sample in chosen.items()}
    plot_contact_sheet(cells, domains, classes, path)


def _tile(image: Image.Image) -> Image.Image:
    scale = THUMBNAIL / max(image.size)
    small = image.resize((max(1, round(scale * image.width)), max(1, round(scale * image.height))))
    return ImageOps.pad(small, (THUMBNAIL, THUMBNAIL), color="white")
