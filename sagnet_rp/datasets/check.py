"""What a dataset holds, and what is wrong with it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import sqrt
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from sagnet_rp.datasets.benchmarks import read_dataset
from sagnet_rp.datasets.copies import Identity, copy_sets
from sagnet_rp.datasets.dataset import Dataset, Sample
from sagnet_rp.datasets.identity import examine, settle_broken, with_measured_range
from sagnet_rp.datasets.splits import Split, make_split, members_of
from sagnet_rp.errors import UserError, first_few
from sagnet_rp.files.depth import WHITE
from sagnet_rp.files.figures import check_figure, new_figure, plain, save_figure
from sagnet_rp.files.images import read_image
from sagnet_rp.settings.data import DataSettings

SHEET_CELLS, THUMBNAIL = 30, 128
FEW_IN_ALL, FEW_IN_A_SOURCE = 100, 20  # validation images
HALF = 0.48  # of a cell, which leaves a gap


@dataclass(frozen=True)
class Duplicate:
    """Files that show one image."""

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


def check_data(settings: DataSettings, sheet: Path, chooses_checkpoint: bool = True) -> DataReport:
    """Return what is wrong with a dataset. A small validation set matters only if it chooses a checkpoint."""
    dataset = settle_broken(read_dataset(settings), settings)
    dataset.require_domains([name for name in settings.target if name not in dataset.unlabelled], "data.target")
    dataset.require_domains(settings.sources, "data.sources")
    check_figure(sheet, [Path(sample.path) for sample in dataset.all_samples])
    errors = []
    try:
        settings, split = with_measured_range(dataset, settings), make_split(dataset, settings)
    except UserError as error:  # the counts are what helps to mend it
        split = Split({}, {}, {}, "")
        errors.append(str(error))
    parts = {"train": split.train, "val": split.val, "target": split.target}
    role_of = {sample: role for role, domains in parts.items() for sample in members_of(domains)}

    def read(sample: Sample) -> Image.Image:
        return read_image(Path(sample.path), settings.value_range, settings.broken == "tolerate")

    samples = dataset.all_samples
    found = examine([sample.path for sample in samples], settings.value_range, settings.broken == "tolerate")
    errors += [str(one) for one in found if isinstance(one, UserError)]
    images = {sample: one for sample, one in zip(samples, found, strict=True) if isinstance(one, Identity)}
    _draw_sheet(dataset, [*images], read, sheet)

    errors += shared_groups(split)
    tally = Counter((sample.domain, sample.label) for sample in dataset.samples)
    sets = defaultdict(list)
    for sample, number in zip(images, copy_sets([*images.values()]), strict=True):
        sets[number].append(sample)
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
            *(
                [f"Images of more than 8 bits are read with {settings.measured_range[1]:g} as white"]
                if settings.measured_range
                else []
            ),
            *dim_domains({sample: image.brightest for sample, image in images.items()}),
            *missing_classes(dataset, split),
            *(small_validation(split) if chooses_checkpoint else ()),
            *([] if split.target else groups_in_several_domains(dataset)),
        ],
        broken_files=dataset.broken,
        duplicates=[_duplicate(same, images, role_of, bool(split.target)) for same in sets.values() if same[1:]],
        sheet=str(sheet),
    )


def _duplicate(
    same: list[Sample], images: dict[Sample, Identity], role_of: dict[Sample, str], has_target: bool
) -> Duplicate:
    side_of = {sample: (role_of[sample], None if has_target else sample.domain) for sample in same if sample in role_of}
    sides_by_pixels = defaultdict(set)
    for sample, side in side_of.items():
        sides_by_pixels[images[sample].pixels].add(side)
    leaks = len({*side_of.values()}) > 1
    across_domains = len({sample.domain for sample in side_of}) > 1
    return Duplicate(
        files=[sample.key for sample in same],
        roles=[role_of.get(sample, "unused" if sample.label else "unlabelled") for sample in same],
        leaks=leaks,
        labels_differ=len({sample.label for sample in same} - {""}) > 1,
        exact=len({images[sample].pixels for sample in same}) == 1,
        fails=(leaks and across_domains) or any(len(sides) > 1 for sides in sides_by_pixels.values()),
    )


def _draw_sheet(dataset: Dataset, readable: list[Sample], read: Callable[[Sample], Image.Image], path: Path) -> None:
    """Draw one image of each domain and class. Of many, it shows an even selection."""
    domains, classes = (names[:: -(-len(names) // SHEET_CELLS)] for names in (dataset.domains, dataset.classes))
    chosen = {(s.domain, s.label): s for s in reversed(readable) if s.label in classes and s.domain in domains}
    cells = {key: np.asarray(_tile(read(sample))) for key, sample in chosen.items()}
    plot_contact_sheet(cells, domains, classes, path)


def _tile(image: Image.Image) -> Image.Image:
    scale = THUMBNAIL / max(image.size)
    small = image.resize((max(1, round(scale * image.width)), max(1, round(scale * image.height))))
    return ImageOps.pad(small, (THUMBNAIL, THUMBNAIL), color="white")


def dim_domains(brightest: dict[Sample, int]) -> Iterator[str]:
    """Yield warnings of domains that are read nearly black. `brightest` is 0 unless a deep image has no range."""
    by_domain = {sample.domain: brightest[sample] for sample in sorted(brightest, key=brightest.__getitem__)}
    for domain, value in sorted(by_domain.items()):
        if 0 < 4 * value <= WHITE:
            yield f"{domain}: its 16-bit values end at {value}, so it is read nearly black. See --data.value_range"


def shared_groups(split: Split) -> Iterator[str]:
    """Yield a message if a group, such as a patient, is in both a source and a target."""
    learnt = {sample.group for sample in members_of(split.train) + members_of(split.val)} - {""}
    if shared := [sample.group for sample in members_of(split.target) if sample.group in learnt]:
        yield (
            f"These groups are in both a source and a target, so {len(shared)} of the targets' images cannot be "
            f"scored: {first_few(sorted({*shared}))}"
        )


def groups_in_several_domains(dataset: Dataset) -> Iterator[str]:
    domains_of = defaultdict(set)
    for sample in dataset.samples:
        if sample.group:
            domains_of[sample.group].add(sample.domain)
    if shared := sorted(group for group, domains in domains_of.items() if len(domains) > 1):
        yield f"These groups are in several domains, and are not scored in one that is held out: {first_few(shared)}"


def missing_classes(dataset: Dataset, split: Split) -> Iterator[str]:
    for domain, samples in dataset.by_domain.items():
        if lacking := sorted({*dataset.classes} - {sample.label for sample in samples}):
            yield f"{domain} lacks {_classes(lacking)}"
    trained = {sample.label for sample in members_of(split.train)}
    if untaught := sorted({sample.label for sample in members_of(split.target)} - trained):
        yield f"No source trains {_classes(untaught)}, so the held-out images of it can only be wrong"


def small_validation(split: Split) -> Iterator[str]:
    validating = members_of(split.val)
    advice = "Add images, raise --data.val_fraction, or train with --selection.rule last_step"
    if 0 < len(validating) < FEW_IN_ALL:
        yield (
            f"The validation set is too small to choose a checkpoint by: with {len(validating)} images its accuracy "
            f"has a standard error of up to {50 / sqrt(len(validating)):.0f} points. {advice}"
        )
    elif small := [f"{domain} has {len(val)}" for domain, val in split.val.items() if len(val) < FEW_IN_A_SOURCE]:
        yield f"Every source weighs the same in validation, and some are too small: {first_few(small)}. {advice}"
    trained = {sample.label for sample in members_of(split.train)}
    if unchecked := sorted(trained - {sample.label for sample in validating}):
        yield f"The validation set lacks {_classes(unchecked)}"


def _classes(names: list[str]) -> str:
    return f"the class{'es' if len(names) > 1 else ''} {first_few(names, 10).replace('; ', ', ')}"


def plot_contact_sheet(
    cells: Mapping[tuple[str, str], np.ndarray], domains: Sequence[str], classes: Sequence[str], path: Path
) -> None:
    figure = new_figure(1.2 + 0.9 * len(classes), 0.8 + 0.9 * len(domains))
    axes = figure.add_subplot(facecolor="0.88")
    for row, domain in enumerate(domains):
        for column, label in enumerate(classes):
            if (domain, label) in cells:
                axes.imshow(cells[domain, label], extent=(column - HALF, column + HALF, row + HALF, row - HALF))
            else:
                axes.text(column, row, "none", ha="center", va="center", color="0.35")
    axes.set(xlim=(-0.5, len(classes) - 0.5), ylim=(len(domains) - 0.5, -0.5))
    axes.xaxis.tick_top()
    slant = 30 if max(map(len, classes)) > 10 else 0
    axes.set_xticks(range(len(classes)), map(plain, classes), rotation=slant, ha="left" if slant else "center")
    axes.set_yticks(range(len(domains)), map(plain, domains))
    axes.tick_params(length=0)
    save_figure(figure, path)
