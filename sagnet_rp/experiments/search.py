"""The candidates of one method: the points of its grid, times the draws of its random search."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from random import Random
from typing import Any, NamedTuple, Self

from sagnet_rp.algorithms.loading import declared_ranges
from sagnet_rp.errors import UserError, about
from sagnet_rp.settings.loading import Tree, flatten
from sagnet_rp.settings.ranges import Range, read_range
from sagnet_rp.settings.train import EXECUTION, SWEPT, TrainSettings, is_within


class Point(NamedTuple):
    label: str
    changes: Tree
    draw: int | None


@dataclass(frozen=True)
class Search:
    grid: dict[str, Sequence[Any]]
    ranges: dict[str, Range]
    draws: int
    defaults: Tree

    @classmethod
    def of(
        cls,
        base: TrainSettings,
        grid: Mapping[str, Sequence[Any]],
        ranges: Mapping[str, object],
        draws: int | None,
        fixed: Collection[str],
    ) -> Self:
        """Given ranges win over a config's, and those over the algorithm's. `fixed` settings take only given ones."""
        grid, given = _own(grid, base.method), _own(ranges, base.method)
        draws = base.sweep.draws if draws is None else draws
        if given and not draws:
            raise UserError("--range needs the number of draws, as --search 20")
        if both := [name for name in given if name in grid and given[name] != "none"]:
            raise UserError(f"{both[0]} has both a grid and a range for {base.method}: choose one")
        declared = declared_ranges(base.algorithm) | flatten(base.sweep.ranges) if draws else {}
        wanted = {name: value for name, value in declared.items() if not is_within(name, [*fixed, *grid])} | given
        read = {}
        for name in sorted(name for name, value in wanted.items() if value not in ("none", None)):
            with about(f"--range {name}"):
                read[name] = read_range(wanted[name])
        for flag, names in (("--grid", grid), ("--range", read)):
            if taken := [name for name in names if is_within(name, (*EXECUTION, *SWEPT, "method"))]:
                raise UserError(f"{flag} {taken[0]}: only settings that change the model or its training can be tried")
        return cls(grid, read, draws if read else 0, base.protocol())

    @property
    def names(self) -> list[str]:
        return [*self.grid, *self.ranges]

    @property
    def size(self) -> int:
        """At most this many candidates a seed."""
        return math.prod(map(len, self.grid.values())) * (self.draws or 1)

    def points(self, seed: int) -> Iterator[Point]:
        for values, (draw, drawn) in product(product(*self.grid.values()), self._draws(seed)):
            changes = dict(zip(self.grid, values, strict=True))
            words = [f"{name}={_text(value)}" for name, value in changes.items()] + [f"draw{draw}"] * (draw is not None)
            yield Point(",".join(words), changes | drawn, draw)

    def _draws(self, seed: int) -> Iterator[tuple[int | None, Tree]]:
        """Draw 0 changes nothing, and one that repeats an earlier is passed over.

        A value depends on the seed, the draw's number and the setting's name alone. So methods share their learning
        rates, and a longer search begins with a shorter one.
        """
        yield 0 if self.draws else None, {}
        seen = {tuple(_text(self.defaults.get(name)) for name in self.ranges)}
        for draw in range(1, self.draws):
            drawn = {name: span.at(Random(f"{seed}/{draw}/{name}").random()) for name, span in self.ranges.items()}
            if (key := tuple(map(_text, drawn.values()))) not in seen:
                seen.add(key)
                yield draw, drawn

    def describe(self) -> str:
        parts = [f"a grid of {', '.join(self.grid)}"] if self.grid else []
        return " and ".join(parts + [f"{self.draws} draws of {', '.join(self.ranges)}"] * bool(self.draws))


def owner(key: str) -> str:
    """The method of a key such as `vrex:optimizer.lr`; nothing where it applies to all."""
    return key.rpartition(":")[0]


def _own(given: Mapping[str, Any], method: str) -> dict[str, Any]:
    """What applies to all methods, and over that what belongs to this one."""
    keys = [key for who in ("", method) for key in given if owner(key) == who]
    return {key.rpartition(":")[2]: given[key] for key in keys}


def _text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return "+".join(map(_text, value))
    return value.__name__ if isinstance(value, type) else str(value)
