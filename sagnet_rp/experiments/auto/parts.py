"""The parts of the sources that are left out in turn. No target picture is in any."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Self

from sagnet_rp.data.contents import short_hash
from sagnet_rp.data.dataset import Sample
from sagnet_rp.data.splits import ByDomain, Split
from sagnet_rp.errors import UserError

MOST_PARTS, PARTS_OF_ONE_DOMAIN = 5, 3


@dataclass(frozen=True)
class Parts:
    """Each part is a domain; of many domains, several; of a single domain, a third."""

    train: list[list[Sample]]
    scored: list[list[Sample]]
    val: ByDomain
    copies: int
    """Pictures that are not scored, because another part has a copy to learn them from."""
    copied: list[str]
    """Domains of nothing but such pictures. They are scored nonetheless."""

    @classmethod
    def of(cls, split: Split, twins: Iterable[Collection[str]] = ()) -> Self:
        """`twins` are the keys of files that show one picture."""
        domains = list(split.train)
        if len(domains) == 1:
            part_of = _thirds(split.train[domains[0]])
        else:
            part_of = {s: n % MOST_PARTS for n, name in enumerate(domains) for s in split.train[name] + split.val[name]}
        by_key = {sample.key: sample for sample in part_of}
        leaking: set[Sample] = set()
        for keys in twins:
            same = [by_key[key] for key in keys if key in by_key]
            leaking.update(same if len({part_of[sample] for sample in same}) > 1 else ())
        copied = sorted({*domains} - {sample.domain for sample in part_of if sample not in leaking})
        leaking = {sample for sample in leaking if sample.domain not in copied}
        numbers = sorted({*part_of.values()})
        train = [[s for name in domains for s in split.train[name] if part_of[s] == n] for n in numbers]
        scored = [[s for s, part in part_of.items() if part == n and s not in leaking] for n in numbers]
        return cls(train, scored, split.val, len(leaking), copied)

    def __len__(self) -> int:
        return len(self.train)

    def without(self, left_out: Collection[int]) -> list[Sample]:
        return [sample for number, part in enumerate(self.train) if number not in left_out for sample in part]

    def validating(self, samples: Iterable[Sample]) -> list[Sample]:
        """The validation pictures of these pictures' domains."""
        return [sample for domain in sorted({sample.domain for sample in samples}) for sample in self.val[domain]]


def _thirds(samples: list[Sample]) -> dict[Sample, int]:
    """Dealt like cards, class by class and in whole groups."""
    label_of = {sample.group or sample.key: sample.label for sample in samples}
    if len(label_of) < PARTS_OF_ONE_DOMAIN:
        raise UserError(f"a single domain needs at least {PARTS_OF_ONE_DOMAIN} training pictures, or groups of them")
    units = sorted(label_of, key=lambda unit: (label_of[unit], short_hash(unit)))
    part_of = {unit: number % PARTS_OF_ONE_DOMAIN for number, unit in enumerate(units)}
    return {sample: part_of[sample.group or sample.key] for sample in samples}
