"""Which images train, which validate, and which are held out."""

import hashlib
from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from sagnet_rp.data.dataset import Dataset, Sample, canonical
from sagnet_rp.errors import UserError, first_few
from sagnet_rp.settings.data import DataSettings

ByDomain = dict[str, list[Sample]]
DOMAINBED_HOLDOUT = 0.2


@dataclass(frozen=True)
class Split:
    train: ByDomain
    val: ByDomain
    target: ByDomain
    kind: str
    """official, random, domainbed, or mixed when only some sources have a validation list of their own."""


def choose_domains(dataset: Dataset, settings: DataSettings) -> tuple[list[str], list[str]]:
    """The sources and the targets, sorted."""
    sources, targets = {*map(canonical, settings.sources)}, {*map(canonical, settings.target)}
    dataset.require_domains(sorted(sources), "data.sources")
    dataset.require_domains(sorted(targets), "data.target")
    if both := sources & targets:
        raise UserError(f"{', '.join(sorted(both))} cannot be in both data.sources and data.target")
    if not sources:
        sources = set(dataset.domains) - targets
    elif not targets:
        targets = set(dataset.domains) - sources
    if not sources:
        raise UserError(f"data.target holds out every domain of {dataset.root}, which leaves none to train on")
    return sorted(sources), sorted(targets)


def make_split(dataset: Dataset, settings: DataSettings) -> Split:
    sources, targets = choose_domains(dataset, settings)
    if settings.split == "domainbed":
        split = _domainbed_split(dataset, sources, targets, settings.split_seed)
    else:
        split = _own_or_random_split(dataset, sources, targets, settings)
    for domain in sources:
        if not split.train[domain] or not split.val[domain]:
            raise UserError(
                f"source {domain!r} has {len(split.train[domain])} training and {len(split.val[domain])} validation "
                "pictures, and needs both: add pictures or groups, or leave it out with --data.sources"
            )
    if spanning := sorted(_groups(split.train) & _groups(split.val)):
        raise UserError(
            f"{dataset.root}: the {split.kind} split puts these groups in both training and validation: "
            f"{first_few(spanning)}. --data.split random keeps groups together"
        )
    return split


def _groups(samples: ByDomain) -> set[str]:
    return {sample.group for members in samples.values() for sample in members if sample.group}


def _own_or_random_split(dataset: Dataset, sources: list[str], targets: list[str], settings: DataSettings) -> Split:
    official = dataset.official if settings.split == "auto" else {}
    train, val = {}, {}
    for domain in sources:
        own = official.get(domain, {})
        reserved = {*own.get("val", []), *own.get("test", [])}
        train[domain] = own.get("train") or [sample for sample in dataset.by_domain[domain] if sample not in reserved]
        val[domain] = own.get("val", [])

    unsplit = [domain for domain in sources if not val[domain]]
    # A group can span domains, so the side it took in one holds in the next.
    sides = dict.fromkeys(_groups({name: train[name] for name in sources if val[name]}), False)
    sides |= dict.fromkeys(_groups(val), True)
    for domain in unsplit:
        train[domain], val[domain] = _stratified(train[domain], settings.val_fraction, settings.split_seed, sides)

    target = {domain: official.get(domain, {}).get("test") or dataset.by_domain[domain] for domain in targets}
    return Split(train, val, target, "random" if unsplit == sources else "mixed" if unsplit else "official")


def _stratified(
    samples: list[Sample], fraction: float, seed: int, sides: dict[str, bool]
) -> tuple[list[Sample], list[Sample]]:
    """Give validation `fraction` of each class, in whole groups. `sides` says, and learns, which groups validate."""
    units = defaultdict(list)
    for sample in samples:
        units[sample.group, "" if sample.group else sample.key].append(sample)
    total = Counter(sample.label for sample in samples)
    wanted = {label: max(1, round(fraction * count)) for label, count in total.items()}
    held = {sample for sample in samples if sides.get(sample.group)}
    taken = Counter(sample.label for sample in held)

    free = [members for (group, _), members in units.items() if group not in sides]
    for position in np.random.RandomState(seed).permutation(len(free)):  # the generator that NumPy never changes
        members = free[position]
        counts = Counter(sample.label for sample in members)
        nearer = sum(abs(wanted[c] - taken[c]) - abs(wanted[c] - taken[c] - n) for c, n in counts.items()) > 0
        validates = (nearer or not held) and all(taken[label] + n < total[label] for label, n in counts.items())
        if validates:
            held.update(members)
            taken.update(counts)
        if members[0].group:
            sides[members[0].group] = validates
    return [sample for sample in samples if sample not in held], [sample for sample in samples if sample in held]


def _domainbed_split(dataset: Dataset, sources: list[str], targets: list[str], trial: int) -> Split:
    """A fifth of every domain is set aside, seeded by the trial and the domain's number. Targets score the rest."""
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
