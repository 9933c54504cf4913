"""What each config that a user names is: a slot's choice, an add-on, a recipe, or a file of changes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import combinations
from pathlib import Path

from sagnet_rp.errors import UserError, about
from sagnet_rp.settings.loading import (
    FOLDERS,
    SHIPPED,
    Config,
    ConfigFile,
    Tree,
    find_config,
    flatten,
    is_file,
    merge_all,
    read_config,
    with_bases,
)
from sagnet_rp.settings.train import TrainSettings, is_within

Migration = Callable[[ConfigFile], ConfigFile]
"""Brings a config that an earlier release stored up to date."""
EXTRAS = ("usual", "kind", "patch", "optimizers", "needs")


@dataclass(frozen=True)
class Piece:
    """One config, with the part that it plays in a run."""

    name: str
    kind: str
    """A slot, add-on, recipe, or file. A file holds a user's changes, which come after all shipped names."""
    tree: Tree
    shipped: bool = False
    title: str = ""
    """The name that it offers the run."""
    sets_method: bool = False
    """Whether that name comes from its own key `method`, and not from its file's name."""
    extras: Tree = field(default_factory=dict)
    """What a shipped slot says beside its settings: its `usual` choices for other slots, a backbone's `kind`, `patch`
    and `optimizers`, and the settings that an algorithm `needs`."""
    bases: Sequence["Piece"] = ()
    """The pieces that a recipe builds on."""
    overlay: bool = False
    """Whether a file only changes others, and so is no row of a sweep."""
    is_general: bool = False
    """Whether it may hold settings that some runs do not use, as a stored config or a file with `overlay` does."""

    def sets(self, *groups: str) -> bool:
        return any(is_within(name, groups) for name in flatten(self.tree))


def read_pieces(config: Config, migrate: Migration, whole: bool = False) -> list[Piece]:
    """Return the pieces of one config. With `whole`, a file is a recipe even if it has no base.

    A name may join methods and add-ons with `+`.
    """
    if not isinstance(config, str) or "+" not in config or is_file(config):
        return _pieces(read_config(config), migrate, whole)
    pieces = [piece for name in config.split("+") for piece in _pieces(read_config(name), migrate)]
    if sum(piece.sets("algorithm") for piece in pieces) > 1:
        raise UserError(f"{config} joins two algorithms, and a run has one")
    methods = [piece for piece in pieces if piece.kind == "method"]
    if len(methods) < 2:
        return pieces

    methods = [piece for piece in methods if piece.title != "erm"] or methods[:1]
    name = "+".join(piece.title for piece in methods)
    tree = merge_all(TrainSettings, [piece.tree for piece in require_disjoint(methods)])
    joined = Piece(name, "method", tree, shipped=True, title=name)
    return [joined, *(piece for piece in pieces if piece.kind != "method")]


@cache
def shipped_piece(name: str) -> Piece:
    """Return a shipped config, even if the current folder has a file of that name."""
    return _pieces(read_config(find_config(name, SHIPPED)), lambda file: file)[0]


def is_stored(file: ConfigFile) -> bool:
    """Whether this is a run's own `config.yaml`, which has every setting."""
    return bool(file.format) and not file.bases and {"method", "seed", "data", "model"} <= file.own.keys()


def require_disjoint(pieces: Sequence[Piece]) -> list[Piece]:
    """Return the pieces sorted by name, and refuse two that set the same key."""
    ordered = sorted(pieces, key=lambda piece: piece.name)
    for first, second in combinations(ordered, 2):
        if common := sorted(flatten(first.tree).keys() & flatten(second.tree).keys()):
            raise UserError(f"{first.name} and {second.name} both set {common[0]}: name one")
    return ordered


def _pieces(file: ConfigFile, migrate: Migration, whole: bool = False) -> list[Piece]:
    shipped_kind = _shipped_kind(file.path)
    if file.path and shipped_kind not in (None, "recipe"):
        tree = with_bases(file, TrainSettings)
        extras = {key: tree.pop(key) for key in EXTRAS if key in tree}
        name = file.path.resolve().stem
        return [Piece(name, str(shipped_kind), tree, shipped=True, title=name, extras=extras)]

    file = migrate(file)
    bases = []
    for number, base in enumerate(file.bases):
        for piece in _pieces(base, migrate, whole=number == 0):
            bases.append(piece if piece.shipped else replace(piece, title="", sets_method=False))
    with about(file.name):
        tree = merge_all(TrainSettings, [file.own])
    method = tree.pop("method", None)
    file_name = file.path.stem if file.path and not file.overlay else ""
    piece = Piece(
        file.name,
        "file",
        tree,
        shipped=bool(shipped_kind),
        title=str(method or file_name),
        sets_method=bool(method),
        overlay=file.overlay or not file.path,
        is_general=file.overlay or is_stored(file),
    )

    has_data = any(base.kind in ("recipe", "dataset") for base in bases)
    describes_a_run = shipped_kind or has_data or is_stored(file) or (whole and file.path)
    if describes_a_run and not file.overlay:
        return [replace(piece, kind="recipe", bases=bases)]
    return [*bases, piece]


def _shipped_kind(path: Path | None) -> str | None:
    if path is None or not path.resolve().is_relative_to(SHIPPED):
        return None
    return FOLDERS.get(path.resolve().relative_to(SHIPPED).parts[0])
