"""A dataset as a list of labelled files, whatever layout it came from."""

import hashlib
import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

from sagnet_rp.errors import UserError, first_few
from sagnet_rp.files.cache import content_hashes, short_hash
from sagnet_rp.files.dicom import patients_of
from sagnet_rp.files.text import canonical

K = TypeVar("K")
TRIMMINGS = re.compile(r"[\s_\x00-\x1f\u200b]|\b-\b|[.,;]$")
Role = Literal["train", "val", "test"]
ROLES: dict[str, Role] = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "crossval": "val",
    "test": "test",
    "testing": "test",
}
ONLY_DOMAIN = "all"
"""The domain of data that names none."""
OWN_TEST = " (test)"
"""Ends the name under which a source's own test images are scored."""


def role_of(folder: str) -> Role | None:
    """Return the part of a split that a folder's name means, as `Training`, `test_set` and `seg_train` do."""
    words = [word for word in re.split(r"[\W_]+", folder.lower()) if word not in ("", "set", "data", "images", "seg")]
    return ROLES.get(words[0].removesuffix("set")) if len(words) == 1 else None


def whole_number(name: str) -> str:
    """Return 17 for the 17.0 that a spreadsheet may write. Three zeros may be thousands, as in 1,000, and so stay."""
    return re.sub(r"^(-?\d+)[.,](?!000$)0+$", r"\1", name)


def group_key(name: str) -> str:
    """Return a key that is equal for all spellings of a group's name."""
    return re.sub(r"^0+(?=\d+$)", "", whole_number("".join(name.casefold().split())))


def plain_name(name: str) -> str:
    """Return a name as text that any file can hold. A byte that is not UTF-8 is spelled as `\\xe9`."""
    return canonical(name.encode(errors="surrogateescape").decode(errors="backslashreplace")).strip() or name


class Sample(NamedTuple):
    path: str
    domain: str
    label: str
    key: str
    """Names the image wherever the dataset lies, such as `sketch/dog/5281.png`."""
    group: str = ""
    """Images of one group, such as a patient, are never both learnt from and scored."""


def with_patients(samples: Sequence[Sample]) -> list[Sample]:
    """Return the samples, with the patient as the group of each DICOM file that has no other."""
    patients = patients_of([sample.path for sample in samples if not sample.group])
    return [one._replace(group=patients[one.path]) if one.path in patients else one for one in samples]


@dataclass
class Dataset:
    root: Path
    samples: list[Sample]
    official: dict[str, dict[Role, list[Sample]]] = field(default_factory=dict)
    """The dataset's own split, for the domains that have one."""
    unlabelled: dict[str, list[Sample]] = field(default_factory=dict)
    """By domain, the images whose label is blank. They count in no class, domain, split or fingerprint."""
    broken: list[str] = field(default_factory=list)
    """The keys of the files that `data.broken` has tolerated or left out."""
    layout: str = ""
    """In words, what became domains and classes."""
    warnings: list[str] = field(default_factory=list)
    """What was passed over, or may have been misread."""
    benchmark: bool = False
    """Whether its own split is a published one."""

    def __post_init__(self) -> None:
        for kind, names in (("class", self.classes), ("domain", self.domains)):
            spellings = defaultdict(list)
            for name in names:
                spellings[name.casefold()].append(name)
            if clashes := [self._places(kind, twins) for twins in spellings.values() if len(twins) > 1]:
                raise UserError(f"{self.root}: {kind} names differ only in case: {first_few(clashes)}. Use one of them")

    def _places(self, kind: str, names: list[str]) -> str:
        if kind == "domain":
            return " and ".join(names)
        domain_of = {sample.label: sample.domain for sample in self.samples}
        return " and ".join(f"{domain_of[name]}/{name}" for name in names)

    @cached_property
    def classes(self) -> list[str]:
        """Numbered over all domains, so that a class missing from one shifts no label."""
        return sorted({sample.label for sample in self.samples})

    @cached_property
    def by_domain(self) -> dict[str, list[Sample]]:
        members = defaultdict(list)
        for sample in self.samples:
            members[sample.domain].append(sample)
        return dict(sorted(members.items()))

    @property
    def domains(self) -> list[str]:
        return list(self.by_domain)

    @property
    def all_samples(self) -> list[Sample]:
        """With and without labels."""
        return [*self.samples, *(sample for members in self.unlabelled.values() for sample in members)]

    def summary(self, domains_from: str, classes_from: str) -> str:
        domains, classes = (first_few(names, 6).replace("; ", ", ") for names in (self.domains, self.classes))
        count = f"{len(self.samples):,} images"
        return f"{count}. Domains, from {domains_from}: {domains}. Classes, from {classes_from}: {classes}."

    def without(self, gone: Container[Sample]) -> "Dataset":
        def rest(groups: dict[K, list[Sample]]) -> dict[K, list[Sample]]:
            kept = {name: [sample for sample in members if sample not in gone] for name, members in groups.items()}
            return {name: members for name, members in kept.items() if members}

        samples = [sample for sample in self.samples if sample not in gone]
        official = {domain: kept for domain, roles in self.official.items() if (kept := rest(roles))}
        return replace(self, samples=samples, official=official, unlabelled=rest(self.unlabelled))

    def require_domains(self, names: Iterable[str], setting: str) -> None:
        for name in map(plain_name, names):
            if name not in self.by_domain and name in self.unlabelled:
                raise UserError(f"{setting}: no image of {name!r} has a label in {self.root}")
            if name not in self.by_domain:
                raise UserError(f"{setting}: no domain {name!r} in {self.root}; choose from {', '.join(self.domains)}")

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two copies of a dataset with the same images' names, labels, groups and own split."""
        samples = [sample[1:] for sample in self.samples]
        split = {
            domain: {role: [sample.key for sample in members] for role, members in roles.items()}
            for domain, roles in self.official.items()
        }
        return hashlib.sha256(json.dumps([samples, split], sort_keys=True).encode()).hexdigest()[:16]

    @cached_property
    def contents(self) -> str:
        """Equal for two copies whose labelled files hold the same bytes."""
        return short_hash(content_hashes([sample.path for sample in sorted(self.samples, key=lambda one: one.key)]))


def lookalikes(dataset: Dataset) -> Iterator[str]:
    """Return the names that differ only by spaces or punctuation, as `t-shirt` and `T shirt` do."""
    for names in (dataset.classes, dataset.domains):
        spellings = defaultdict(list)
        for name in names:
            spellings[group_key(TRIMMINGS.sub("", unicodedata.normalize("NFKC", name)))].append(name)
        if twins := [" and ".join(map(repr, same)) for same in spellings.values() if len(same) > 1]:
            yield f"These names look alike, and count as different: {first_few(twins)}"
