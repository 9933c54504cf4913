"""Which images train, which validate, and which are held out."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any, TypeVar

import numpy as np

from sagnet_rp.datasets.dataset import OWN_TEST, Dataset, Sample, plain_name
from sagnet_rp.errors import UserError, first_few
from sagnet_rp.files.cache import short_hash
from sagnet_rp.files.progress import notice
from sagnet_rp.settings.data import DataSettings

ByDomain = dict[str, list[Sample]]
Pinned = dict[Sample, bool]
"""Whether each image that already has a side validates."""
Groups = Mapping[Sample, str]
T = TypeVar("T")
DOMAINBED_HOLDOUT = 0.2


@dataclass(frozen=True)
class Split:
    train: ByDomain
    val: ByDomain
    target: ByDomain
    kind: str
    """official, random, stable, domainbed, or mixed when only some sources have a validation list of their own."""
    classes: list[str] = field(default_factory=list)
    sources: ByDomain = field(default_factory=dict)
    """Every image of each source. The pixel cache holds them all, so that it serves any split."""
    unlabelled: list[Sample] = field(default_factory=list)
    labelled: list[Sample] = field(default_factory=list)
    """Both are from a new site."""
    doubles: frozenset[Sample] = frozenset()
    """Copies of training images that a benchmark's published lists score."""

    def only(self, *parts: str) -> "Split":
        empty: dict[str, Any] = {"train": {}, "val": {}, "target": {}, "unlabelled": [], "labelled": []}
        return replace(self, **{part: nothing for part, nothing in empty.items() if part not in parts})


def choose_domains(dataset: Dataset, settings: DataSettings) -> tuple[list[str], list[str]]:
    """Return the sources and the targets, sorted. A target with no label has nothing to score, and is left out."""
    sources = {*map(plain_name, settings.sources)}
    targets = {*map(plain_name, settings.target)}
    targets -= dataset.unlabelled.keys() - dataset.by_domain.keys()
    dataset.require_domains(sorted(sources), "data.sources")
    dataset.require_domains(sorted(targets), "data.target")
    if both := sources & targets:
        raise UserError(f"{', '.join(sorted(both))} cannot be in both data.sources and data.target")
    if not sources:
        sources = set(dataset.domains) - targets
    elif not settings.target:
        targets = set(dataset.domains) - sources
    if not sources and dataset.samples:
        raise UserError(f"data.target holds out every domain of {dataset.root}, which leaves none to train on")
    return sorted(sources), sorted(targets)


def make_split(
    dataset: Dataset, settings: DataSettings, pinned: Pinned | None = None, groups: Groups | None = None
) -> Split:
    """Return a split by names and groups, or by the given `groups`. `honest_split` also looks at the images."""
    sources, targets = choose_domains(dataset, settings)
    settings.check_batch(len(sources) * settings.share(len(sources)))
    pinned = pinned or {}
    groups = groups or {sample: sample.group for sample in dataset.samples}
    if settings.split == "domainbed":
        split = _keeping_sides(_domainbed_split(dataset, sources, targets, settings.split_seed), pinned)
    elif settings.split == "stable":
        split = _keeping_sides(_stable_split(dataset, sources, targets, settings, groups), pinned)
    else:
        split = _own_or_random_split(dataset, sources, targets, settings, pinned, groups)
    _require_usable(dataset, split)
    return replace(split, classes=dataset.classes, sources={name: dataset.by_domain[name] for name in sources})


def leave_out(parts: Sequence[T], count: int = 1) -> Iterator[tuple[list[T], list[T]]]:
    """Yield each way to leave out `count` of these parts, as those that remain and those that are left out."""
    for left_out in combinations(parts, count):
        yield [part for part in parts if part not in left_out], list(left_out)


def first_best(scores: Mapping[T, float], tolerance: float | Mapping[T, float] = 0.0, rounding: float = 1e-9) -> T:
    """Return the earliest option whose score is within its `tolerance` of the best. Every choice of a model is this.

    Callers list their options in the order that they prefer: the strongest penalty, the fastest candidate, the
    earliest draw, or the latest step.
    """
    best = max(scores.values())
    slack = tolerance if isinstance(tolerance, Mapping) else dict.fromkeys(scores, tolerance)
    return next(option for option, score in scores.items() if score >= best - slack[option] - rounding)


def even_sample(samples: Sequence[Sample], count: int) -> list[Sample]:
    """Return about `count` of the samples, in their order, spread evenly over the domains and the classes.

    Each class of each domain keeps at least two, and which they are follows from their names alone.
    """
    if len(samples) <= count:
        return list(samples)
    cells = defaultdict(list)
    for sample in sorted(samples, key=lambda sample: short_hash(sample.key)):
        cells[sample.domain, sample.label].append(sample)
    places = sorted(place for members in cells.values() for place in range(len(members)))
    each = max(2, places[count])
    kept = {sample for members in cells.values() for sample in members[:each]}
    return [sample for sample in samples if sample in kept]


def only_those(domains: ByDomain, kept: Container[Sample]) -> ByDomain:
    """Return the domains with only these images, and without the domains that have none of them."""
    found = {}
    for name, samples in domains.items():
        if members := [sample for sample in samples if sample in kept]:
            found[name] = members
    return found


def members_of(domains: ByDomain) -> list[Sample]:
    return [sample for members in domains.values() for sample in members]


def _require_usable(dataset: Dataset, split: Split) -> None:
    if len(classes := {sample.label for sample in members_of(split.train) + members_of(split.val)}) == 1:
        raise UserError(
            f"the sources have a single class, {classes.pop()!r}, so there is nothing to tell apart. {dataset.layout}"
        )
    for domain in split.train:
        if not split.train[domain] or not split.val[domain]:
            raise UserError(
                f"source {domain!r} has {len(split.train[domain])} training and {len(split.val[domain])} validation "
                "images, and needs both: add images or groups, or leave it out with --data.sources"
            )
    if spanning := sorted(_groups(split.train) & _groups(split.val)):
        raise UserError(
            f"{dataset.root}: the {split.kind} split puts these groups in both training and validation: "
            f"{first_few(spanning)}. --data.split random keeps groups together"
        )


def _groups(samples: ByDomain) -> set[str]:
    return {sample.group for sample in members_of(samples) if sample.group}


def _keeping_sides(split: Split, pinned: Pinned) -> Split:
    train, val = {}, {}
    for domain in split.train:
        drawn = dict.fromkeys(split.train[domain], False) | dict.fromkeys(split.val[domain], True)
        train[domain] = [sample for sample, validates in drawn.items() if not pinned.get(sample, validates)]
        val[domain] = [sample for sample, validates in drawn.items() if pinned.get(sample, validates)]
    return replace(split, train=train, val=val)


def _stable_split(
    dataset: Dataset, sources: list[str], targets: list[str], settings: DataSettings, groups: Groups
) -> Split:
    """Return a split in which an image's side depends on its own name, or its group's, and on no other image."""
    train: ByDomain = {domain: [] for domain in sources}
    val: ByDomain = {domain: [] for domain in sources}
    for domain in sources:
        for sample in dataset.by_domain[domain]:
            draw = int(short_hash([settings.split_seed, groups[sample] or sample.key]), 16) / 2**64
            (val if draw < settings.val_fraction else train)[domain].append(sample)
    return Split(train, val, {domain: dataset.by_domain[domain] for domain in targets}, "stable")


def _own_or_random_split(
    dataset: Dataset, sources: list[str], targets: list[str], settings: DataSettings, pinned: Pinned, groups: Groups
) -> Split:
    official = dataset.official if settings.split == "auto" else {}
    train, val = {}, {}
    for domain in sources:
        own = official.get(domain, {})
        reserved = {*own.get("val", []), *own.get("test", [])}
        train[domain] = own.get("train") or [sample for sample in dataset.by_domain[domain] if sample not in reserved]
        val[domain] = [sample for sample in own.get("val", []) if pinned.get(sample, True)]
        if moved := [sample for sample in own.get("val", []) if not pinned.get(sample, True)]:
            notice(f"An earlier run trained on these, so they do not validate: {first_few([s.key for s in moved])}")
            train[domain] = train[domain] + moved

    unsplit = [domain for domain in sources if not val[domain]]
    # A group can span domains, so the side it took in one holds in the next.
    sides = {groups[sample]: False for name in sources if val[name] for sample in train[name] if groups[sample]}
    sides |= {groups[sample]: True for sample in members_of(val) if groups[sample]}
    for domain in unsplit:
        train[domain], val[domain] = _stratified(train[domain], settings, sides, pinned, groups)

    target = {domain: official.get(domain, {}).get("test") or dataset.by_domain[domain] for domain in targets}
    if not targets:  # a source's own test images are all that there is to score
        for domain in sources:
            unused = set(official.get(domain, {}).get("test", [])) - {*train[domain], *val[domain]}
            if unused:
                target[domain + OWN_TEST] = sorted(sample._replace(domain=domain + OWN_TEST) for sample in unused)
    if unsplit == sources:
        return Split(train, val, target, "random")
    return Split(train, val, target, "mixed" if unsplit else "official")


def _stratified(
    samples: list[Sample], settings: DataSettings, sides: dict[str, bool], pinned: Pinned, groups: Groups
) -> tuple[list[Sample], list[Sample]]:
    """Give validation its share of each class, in whole groups. `sides` says, and learns, which groups validate."""
    units = defaultdict(list)
    for sample in samples:
        units[groups[sample], "" if groups[sample] else sample.key].append(sample)
    total = Counter(sample.label for sample in samples)
    wanted = {label: max(1, round(settings.val_fraction * count)) for label, count in total.items()}
    held = {sample for sample in samples if pinned.get(sample, sides.get(groups[sample]))}
    taken = Counter(sample.label for sample in held)

    free = [members for (group, _), members in units.items() if group not in sides and members[0] not in pinned]
    generator = np.random.RandomState(settings.split_seed)  # the one that NumPy never changes
    for position in generator.permutation(len(free)):
        members = free[position]
        counts = Counter(sample.label for sample in members)
        gap_without = sum(abs(wanted[label] - taken[label]) for label in counts)
        gap_with = sum(abs(wanted[label] - taken[label] - count) for label, count in counts.items())
        leaves_some_to_train = all(taken[label] + count < total[label] for label, count in counts.items())
        validates = (gap_with < gap_without or not held) and leaves_some_to_train
        if validates:
            held.update(members)
            taken.update(counts)
        if groups[members[0]]:
            sides[groups[members[0]]] = validates
    return [sample for sample in samples if sample not in held], [sample for sample in samples if sample in held]


def _domainbed_split(dataset: Dataset, sources: list[str], targets: list[str], trial: int) -> Split:
    """Return DomainBed's split, which sets aside a fifth of every domain, seeded by the trial and the domain."""
    kept, aside = {}, {}
    for number, (domain, samples) in enumerate(dataset.by_domain.items()):
        ordered = sorted(samples, key=lambda sample: (sample.label, sample.key))
        seed = int(hashlib.md5(str((trial, number)).encode()).hexdigest(), 16) % 2**31
        shuffled = [ordered[position] for position in np.random.RandomState(seed).permutation(len(ordered))]
        count = int(DOMAINBED_HOLDOUT * len(shuffled))
        aside[domain], kept[domain] = shuffled[:count], shuffled[count:]
    return Split(
        train={domain: kept[domain] for domain in sources},
        val={domain: aside[domain] for domain in sources},
        target={domain: kept[domain] for domain in targets},
        kind="domainbed",
    )
