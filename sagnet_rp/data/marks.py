"""The pictures that earlier runs trained and validated on, known by hashes that outlast a move or a new name."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sagnet_rp.data.contents import content_hashes, short_hash
from sagnet_rp.data.dataset import Sample


class Mark(NamedTuple):
    name: str
    content: str
    group: str
    """Blank for a picture in no group."""


def marks_of(samples: Sequence[Sample]) -> list[Mark]:
    hashes = content_hashes([sample.path for sample in samples])
    return [
        Mark(short_hash(sample.key), content[:16], sample.group and short_hash(sample.group))
        for sample, content in zip(samples, hashes, strict=True)
    ]


@dataclass(frozen=True)
class Sides:
    train: frozenset[Mark] = frozenset()
    val: frozenset[Mark] = frozenset()

    def extended(self, train: Iterable[Sample], val: Iterable[Sample]) -> "Sides":
        trained = self.train.union(marks_of([*train]))
        return Sides(trained, self.val.union(marks_of([*val])) - trained)

    def validates(self, samples: Sequence[Sample]) -> dict[Sample, bool]:
        """The side of each sample that has one: its own, or that of the same bytes, the same name or its group."""
        exact, content, name, group = {}, {}, {}, {}
        for side, marks in ((True, self.val), (False, self.train)):  # in doubt, a picture was trained on
            for mark in marks:
                exact[mark[:2]] = content[mark.content] = name[mark.name] = group[mark.group] = side
        content.pop("", None)
        sides = {}
        marked = dict(zip(samples, marks_of(samples), strict=True))
        for sample, mark in marked.items():
            if (known := exact.get(mark[:2], content.get(mark.content, name.get(mark.name)))) is not None:
                sides[sample] = known
                group[mark.group] = group.get(mark.group, True) and known
        return sides | {
            sample: group[mark.group] for sample, mark in marked.items() if mark.group in group and mark.group
        }

    def trained_on(self, samples: Sequence[Sample]) -> set[Sample]:
        """These very files, by name and bytes."""
        trained = {mark[:2] for mark in self.train}
        return {sample for sample, mark in zip(samples, marks_of(samples), strict=True) if mark[:2] in trained}
