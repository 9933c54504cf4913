"""The rows of a sweep: which configs make each method, and its candidates, from a grid and a random search."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from random import Random
from typing import Any, NamedTuple, Self

from sagnet_rp.algorithms import declared_ranges
from sagnet_rp.errors import UserError, about, brief
from sagnet_rp.runs.config import pieces_of, settings_of_pieces
from sagnet_rp.settings.frozen import idle_settings, refuse_idle
from sagnet_rp.settings.loading import Config, Tree, flatten, is_file
from sagnet_rp.settings.names import ADDONS, plain_name_of
from sagnet_rp.settings.pieces import Piece
from sagnet_rp.settings.plugins import TOKENS, Range, read_range
from sagnet_rp.settings.slots import SLOTS
from sagnet_rp.settings.train import EXECUTION, SWEPT, TrainSettings, is_within

MethodChoice = Config | type
"""A config, several joined by `+`, an Algorithm class, or settings that include a `method` name."""

SAGNET = ("model.sr", "model.cr", "model.adversary")


@dataclass(frozen=True)
class SweepMethod:
    pieces: list[Piece]
    flags: Tree
    base: TrainSettings

    def settings(self, changes: Mapping[str, Any]) -> TrainSettings:
        flags = {name: value for name, value in self.flags.items() if name != "method"} | dict(changes)
        return settings_of_pieces(self.pieces, flags).model_copy(update={"method": self.base.method})

    def describe(self) -> str:
        frozen = ", on a frozen backbone" if self.base.model.is_frozen else ""
        made_of = " + ".join(piece.name for piece in self.pieces) or "defaults"
        return f"{self.base.method} = {made_of}: {plain_name_of(self.base)}{frozen}"


def list_methods(configs: Sequence[Config], choices: Sequence[MethodChoice], flags: Tree) -> list[SweepMethod]:
    """A row for each recipe, each name of a slot and each of `choices`. All other configs apply to every row."""
    TOKENS.clear()
    read = [pieces_of(config) for config in configs]
    if choices and read and not any(piece.kind in ("recipe", "dataset") for pieces in read for piece in pieces):
        read[0] = pieces_of(configs[0], whole=True)
    axes: dict[object, list[list[Piece]]] = defaultdict(list)
    for number, pieces in enumerate(read):
        kinds = [piece.kind for piece in pieces]
        is_row = "recipe" in kinds or (not choices and kinds[-1] == "file" and not pieces[-1].overlay)
        axis = "recipe" if is_row else kinds[0] if kinds[0] in SLOTS else number
        axes[axis] += [] if pieces in axes[axis] else [pieces]
    with about("--methods"):
        chosen = [_chosen(choice) for choice in choices]
    varied = [axis for axis, options in axes.items() if len(options) > 1]
    naming = None if chosen else "method" if "method" in varied else "recipe"

    methods = []
    for options, (name, own) in product(product(*axes.values()), chosen or [("", [])]):
        row = dict(zip(axes, options, strict=True))
        pieces = _with_choice([piece for option in options for piece in option], own)
        addons = [piece.name for piece in pieces if piece.name in ADDONS and piece not in own]
        base = settings_of_pieces(pieces, flags, name and "+".join([name, *addons]))
        label = [*(row[axis][-1].title for axis in varied if axis != naming), base.method]
        methods.append(SweepMethod(pieces, flags, base.model_copy(update={"method": "+".join(label)})))
    refuse_idle([idle_settings(method.pieces, flags, method.base) for method in methods])
    return methods


def _chosen(choice: MethodChoice) -> tuple[str, list[Piece]]:
    if isinstance(choice, type):
        return choice.__name__, pieces_of({"algorithm": choice})
    if isinstance(choice, Mapping):
        if "method" not in choice:
            raise UserError(f"{brief(choice)} needs a name, as in {{'method': 'mine', ...}}")
        return choice["method"], pieces_of(choice)
    pieces, names = pieces_of(choice), [str(choice)] if is_file(str(choice)) else str(choice).split("+")
    return "+".join(pieces_of(name)[-1].title or Path(name).stem for name in names), pieces


def _with_choice(pieces: list[Piece], own: list[Piece]) -> list[Piece]:
    """A method starts from ERM, unless it names one or sets SagNet's parts. It replaces what it names."""
    if own and not any(piece.kind in ("method", "recipe") or piece.sets(*SAGNET) for piece in own):
        own = [*pieces_of("erm"), *own]
    replaced = {piece.kind for piece in own} - {"file", "add-on"}
    replaced |= {"method"} if "recipe" in replaced else set()
    return [*(piece for piece in pieces if piece.kind not in replaced), *own]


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
            words = [f"{name}={_text(value)}" for name, value in changes.items()]
            words += [] if draw is None else [f"draw{draw}"]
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
        return " and ".join([*parts, f"{self.draws} draws of {', '.join(self.ranges)}"] if self.draws else parts)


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
