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
from sagnet_rp.experiments.derive import STAGES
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
    stages: Sequence[str] = ()
    """Each makes a further row of this one's finished runs."""

    def settings(self, changes: Mapping[str, Any]) -> TrainSettings:
        flags = {name: value for name, value in self.flags.items() if name != "method"} | dict(changes)
        return settings_of_pieces(self.pieces, flags).model_copy(update={"method": self.base.method})

    def describe(self) -> str:
        frozen = ", on a frozen backbone" if self.base.model.is_frozen else ""
        made_of = " + ".join(piece.name for piece in self.pieces) or "defaults"
        derived = "".join(f"; then {self.base.method}+{stage}" for stage in self.stages)
        return f"{self.base.method} = {made_of}: {plain_name_of(self.base)}{frozen}{derived}"


def list_methods(configs: Sequence[Config], choices: Sequence[MethodChoice], flags: Tree) -> list[SweepMethod]:
    """Return a row for each recipe, each name of a slot and each of `choices`. Other configs apply to every row."""
    TOKENS.clear()
    axes = _axes(configs, has_choices=bool(choices))
    with about("--methods"):
        chosen = [(*_chosen(choice), stages) for choice, stages in _with_stages(choices)]
    varied = [axis for axis, options in axes.items() if len(options) > 1]
    if not chosen:  # then the method's own name already says which of these a row has
        varied = [axis for axis in varied if axis != ("method" if "method" in varied else "recipe")]

    methods = []
    for options, (name, own, stages) in product(product(*axes.values()), chosen or [("", [], [])]):
        option_of = dict(zip(axes, options, strict=True))
        pieces = _with_choice([piece for option in options for piece in option], own)
        addons = [piece.name for piece in pieces if piece.name in ADDONS and piece not in own]
        base = settings_of_pieces(pieces, flags, name and "+".join([name, *addons]))
        label = "+".join([*(option_of[axis][-1].title for axis in varied), base.method])
        methods.append(SweepMethod(pieces, flags, base.model_copy(update={"method": label}), stages))
    refuse_idle([idle_settings(method.pieces, flags, method.base) for method in methods])
    return methods


def _axes(configs: Sequence[Config], has_choices: bool) -> dict[object, list[list[Piece]]]:
    """Return the options of each axis. Recipes share one, as do the names of a slot. Any other config has its own."""
    read = [pieces_of(config) for config in configs]
    names_data = any(piece.kind in ("recipe", "dataset") for pieces in read for piece in pieces)
    if has_choices and read and not names_data:
        read[0] = pieces_of(configs[0], whole=True)
    axes: dict[object, list[list[Piece]]] = defaultdict(list)
    for number, pieces in enumerate(read):
        kinds = [piece.kind for piece in pieces]
        is_own_row = not has_choices and kinds[-1] == "file" and not pieces[-1].overlay
        axis: object = number
        if "recipe" in kinds or is_own_row:
            axis = "recipe"
        elif kinds[0] in SLOTS:
            axis = kinds[0]
        if pieces not in axes[axis]:
            axes[axis].append(pieces)
    return axes


def _with_stages(choices: Sequence[MethodChoice]) -> list[tuple[MethodChoice, list[str]]]:
    """Return the methods that train, each with the stages that follow it. `erm+tent` needs `erm`, and so adds it."""
    found: list[tuple[MethodChoice, list[str]]] = []
    for choice in choices:
        parent, _, stage = choice.rpartition("+") if isinstance(choice, str) else ("", "", "")
        if stage not in STAGES or is_file(str(choice)):
            trained, stages = choice, []
        elif parent.rpartition("+")[2] in STAGES:
            raise UserError(f"{choice} has two stages, and a row has one. In Python, `derive` takes derived runs too")
        else:
            trained, stages = parent or "erm", [stage]
        known = next((own for other, own in found if other == trained), None)
        if known is None:
            found.append((trained, stages))
        else:
            known += [stage for stage in stages if stage not in known]
    return found


def _chosen(choice: MethodChoice) -> tuple[str, list[Piece]]:
    if isinstance(choice, type):
        return choice.__name__, pieces_of({"algorithm": choice})
    if isinstance(choice, Mapping):
        if "method" not in choice:
            raise UserError(f"{brief(choice)} needs a name, as in {{'method': 'mine', ...}}")
        return choice["method"], pieces_of(choice)
    pieces = pieces_of(choice)
    names = [str(choice)] if is_file(str(choice)) else str(choice).split("+")
    return "+".join(pieces_of(name)[-1].title or Path(name).stem for name in names), pieces


def _with_choice(pieces: list[Piece], own: list[Piece]) -> list[Piece]:
    """Return the pieces with a method's own, which replace what they name. Unless it says otherwise, it is on ERM."""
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
        """Return one method's search. Given ranges win over a config's, and those over the algorithm's.

        The `fixed` settings are searched only if they are given a range.
        """
        grid = _own(grid, base.method)
        given = _own(ranges, base.method)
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
        """The most candidates that a seed has."""
        return math.prod(map(len, self.grid.values())) * (self.draws or 1)

    def points(self, seed: int) -> Iterator[Point]:
        for values, (draw, drawn) in product(product(*self.grid.values()), self._draws(seed)):
            changes = dict(zip(self.grid, values, strict=True))
            words = [f"{name}={_text(value)}" for name, value in changes.items()]
            words += [] if draw is None else [f"draw{draw}"]
            yield Point(",".join(words), changes | drawn, draw)

    def _draws(self, seed: int) -> Iterator[tuple[int | None, Tree]]:
        """Yield each draw's number and values. Draw 0 changes nothing, and a repeated one is passed over.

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
    """Return the method of a key such as `vrex:optimizer.lr`, which is blank where the key applies to all."""
    return key.rpartition(":")[0]


def _own(given: Mapping[str, Any], method: str) -> dict[str, Any]:
    """Return what applies to all methods, and over that what belongs to this one."""
    keys = [key for who in ("", method) for key in given if owner(key) == who]
    return {key.rpartition(":")[2]: given[key] for key in keys}


def _text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return "+".join(map(_text, value))
    return value.__name__ if isinstance(value, type) else str(value)
