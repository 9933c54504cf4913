"""A run's settings from names in any order: one choice for each of five slots, then add-ons, files and flags."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain, combinations
from typing import Any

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
    merge,
    read_config,
    read_yaml,
    validate,
    with_bases,
)
from sagnet_rp.settings.names import ADDONS, check_probe, is_shipped, is_true, parts_of, plain_name_of
from sagnet_rp.settings.train import TrainSettings, is_within

SLOTS = {
    "backbone": "model.backbone model.weights model.stride model.dropout model.text data.eval_crop data.resize "
    "optimizer",
    "tuning": "model.tuning model.blend model.lora model.probe optimizer",
    "dataset": "data.name data.root data.columns data.target data.sources data.split data.val_fraction data.split_seed "
    "data.value_range data.eval_crop data.symmetry data.zoom data.views data.balance_classes data.augment data.cache "
    "data.workers selection.metric",
    "method": "model.sr model.cr model.adversary layers algorithm",
    "schedule": "data.size data.per_domain data.single_source_factor data.augment.start_size average selection.rule "
    "data.augment.full_size_from trainer.max_steps trainer.accumulate trainer.val_every trainer.save_every",
}
"""The settings that each slot owns, in the order in which the slots are laid."""
GROUPS = ("data", "data.augment", "model", "optimizer", "selection", "trainer")  # those whose members differ in owner
DEFAULTS = {"backbone": "resnet18", "tuning": "fine_tune", "schedule": "full", "method": "sagnet"}
KINDS = {
    "open_clip": ":",
    "transformer": r"vit|deit|beit|eva|swin|cait|xcit|hiera|aimv2|twins|pvt|pit_|volo|former|coat|mixer|naflex",
    "a1": r"\.a[123]h?_in1k$|^resnet(18|26t|34|50|101|152)$",
    "torchvision": r"\.tv_in1k$|^alexnet$",
}
"""What marks each kind of `kinds.yaml` in a backbone's name. Any other backbone keeps the rates of its slot."""


@dataclass(frozen=True)
class Piece:
    """One config, for what it is."""

    name: str
    kind: str
    """A slot, add-on, recipe, or file: a user's changes, which come after all shipped names."""
    tree: Tree
    shipped: bool = False
    title: str = ""
    """The name that it offers the run."""
    insists: bool = False
    """Whether it says `method` itself."""
    extras: Tree = field(default_factory=dict)
    """Of a shipped slot: its `usual` choices for other slots, and a backbone's `kind`, `patch` and `optimizers`."""
    bases: Sequence["Piece"] = ()
    """Those of a recipe."""
    overlay: bool = False
    """Whether a file only changes others, and so is no row of a sweep."""

    def sets(self, *groups: str) -> bool:
        return any(is_within(name, groups) for name in flatten(self.tree))


@dataclass(frozen=True)
class Chosen:
    """The named slots, and what is laid over them in turn."""

    slots: dict[str, Piece]
    changes: list[Piece]
    recipe: Piece | None = None
    """Unless a name beside it has made it something else."""


def read_pieces(config: Config, prepare: Callable[[ConfigFile], ConfigFile], whole: bool = False) -> list[Piece]:
    """A name may join methods and add-ons with `+`. With `whole`, a file is a recipe even if it has no base."""
    if not isinstance(config, str) or "+" not in config or is_file(config):
        return _pieces(read_config(config), prepare, whole)
    pieces = [piece for name in config.split("+") for piece in _pieces(read_config(name), prepare)]
    methods = [piece for piece in pieces if piece.kind == "method"]
    if sum(piece.sets("algorithm") for piece in pieces) > 1:
        raise UserError(f"{config} joins two algorithms, and a run has one")
    if len(methods) < 2:
        return pieces
    methods = [piece for piece in methods if piece.title != "erm"] or methods[:1]
    name = "+".join(piece.title for piece in methods)
    joined = Piece(name, "method", _lay(piece.tree for piece in _apart(methods)), True, name)
    return [joined, *(piece for piece in pieces if piece.kind != "method")]


def _pieces(file: ConfigFile, prepare: Callable[[ConfigFile], ConfigFile], whole: bool = False) -> list[Piece]:
    path = file.path and file.path.resolve()
    shipped = FOLDERS.get(path.relative_to(SHIPPED).parts[0]) if path and path.is_relative_to(SHIPPED) else None
    if path and shipped and shipped != "recipe":
        tree = with_bases(file, TrainSettings)
        extras: Tree = {key: tree.pop(key) for key in ("usual", "kind", "patch", "optimizers") if key in tree}
        return [Piece(path.stem, shipped, tree, True, path.stem, extras=extras)]
    file = prepare(file)
    bases = [piece for n, base in enumerate(file.bases) for piece in _pieces(base, prepare, whole=n == 0)]
    bases = [piece if piece.shipped else replace(piece, title="", insists=False) for piece in bases]
    with about(file.name):
        tree = _lay([file.own])
    named = tree.pop("method", None)
    title = str(named or (file.path.stem if file.path and not file.overlay else ""))
    piece = Piece(file.name, "file", tree, bool(shipped), title, bool(named), overlay=file.overlay or not file.path)
    has_data = any(base.kind in ("recipe", "dataset") for base in bases)
    if not file.overlay and (shipped or has_data or is_stored(file) or (whole and file.path)):
        return [replace(piece, kind="recipe", bases=bases)]
    return [*bases, piece]


def is_stored(file: ConfigFile) -> bool:
    """Whether this is a run's own `config.yaml`, which has every setting."""
    return bool(file.format) and not file.bases and {"method", "seed", "data", "model"} <= file.own.keys()


def select(pieces: Sequence[Piece]) -> Chosen:
    """A slot's name beside a recipe replaces that slot whole."""
    named: dict[str, Piece] = {}
    for piece in sorted((piece for piece in pieces if piece.kind in (*SLOTS, "recipe")), key=lambda piece: piece.name):
        if (first := named.setdefault(piece.kind, piece)) != piece:
            advice = "join them with +, or " if piece.kind == "method" else ""
            raise UserError(f"{first.name} and {piece.name} are both a {piece.kind}: {advice}name one")
    addons = {piece.name: piece for piece in pieces if piece.kind == "add-on"}
    later = [*_apart([*addons.values()]), *(piece for piece in pieces if piece.kind == "file")]
    if not (recipe := named.pop("recipe", None)):
        return Chosen(named, later)
    own = select(recipe.bases)
    if recipe.sets("optimizer", "model.backbone"):  # its rates are meant for the backbone that it has by itself
        own.slots["backbone"] = _completed(own.slots)["backbone"]
    changes = [
        piece if piece.kind == "add-on" else replace(piece, kind="recipe", tree=_without(piece.tree, named))
        for piece in (*own.changes, recipe)
    ]
    is_itself = not named.keys() & ({"backbone", "tuning", "method"} if recipe.shipped else {"method"})
    return Chosen(own.slots | named, [*changes, *later], recipe if is_itself else None)


def _apart(pieces: Sequence[Piece]) -> list[Piece]:
    """In an order of their own. Their keys may not meet."""
    ordered = sorted(pieces, key=lambda piece: piece.name)
    for first, second in combinations(ordered, 2):
        if common := sorted(flatten(first.tree).keys() & flatten(second.tree).keys()):
            raise UserError(f"{first.name} and {second.name} both set {common[0]}: name one")
    return ordered


def owners(setting: str) -> list[str]:
    """The slots that name this setting most closely."""
    claims = [(key, slot) for slot, keys in SLOTS.items() for key in keys.split() if is_within(setting, [key])]
    return [slot for key, slot in claims if len(key) == max(len(key) for key, _ in claims)]


def _without(tree: Tree, slots: Collection[str]) -> Tree:
    """What is left of a recipe's own settings where these slots are replaced. SAM is no part of a rate."""

    def rest(group: Tree, prefix: str) -> Tree:
        kept = {}
        for key, value in group.items():
            if isinstance(value, dict) and prefix + key in GROUPS:
                kept[key] = rest(value, f"{prefix}{key}.")
            elif prefix + key == "optimizer.sam" or not {*owners(prefix + key)} & {*slots}:
                kept[key] = value
        return kept

    return rest(tree, "")


def _completed(named: Mapping[str, Piece]) -> dict[str, Piece]:
    """A slot that nobody named takes the usual choice of the others."""
    slots = dict(named)
    for slot, default in DEFAULTS.items():
        askers = [slots[asker] for asker in ("schedule", "tuning", "backbone", "dataset") if asker in slots]
        usual = [piece.extras["usual"][slot] for piece in askers if slot in piece.extras.get("usual", ())]
        slots[slot] = slots.get(slot) or _shipped([*usual, default][0])
    return slots


@cache
def _shipped(name: str) -> Piece:
    """Whatever the current folder holds under that name."""
    return _pieces(read_config(find_config(name, SHIPPED)), lambda file: file)[0]


@cache
def _kinds() -> Tree:
    return read_yaml(SHIPPED / "kinds.yaml")


def _lay(trees: Iterable[Mapping[str, Any]]) -> Tree:
    laid: Tree = {}
    for tree in trees:
        laid = merge(laid, tree, TrainSettings)
    return laid


def compose(pieces: Sequence[Piece], flags: Tree, inherit: Callable[[str], Tree], name: str = "") -> TrainSettings:
    """`inherit` gives the preprocessing that comes with the starting weights. `name` is taken if it is true."""
    chosen, source = select(pieces), " + ".join(sorted(piece.name for piece in pieces))
    settings = _settings(chosen, flags, inherit, source)
    check_probe(settings)
    if "method" in flags and not is_true(settings.method, settings):
        raise UserError(
            f"--method {settings.method}: these settings are {plain_name_of(settings)}; choose another name"
        )
    if "method" not in flags:
        names = filter(None, chain([name], _names(chosen, settings), [plain_name_of(settings)]))
        settings = settings.model_copy(update={"method": next(name for name in names if is_true(name, settings))})
    return settings


def _settings(chosen: Chosen, flags: Tree, inherit: Callable[[str], Tree], source: str) -> TrainSettings:
    """Laid twice, since the rates follow the backbone and the tuning that the files and flags end with."""
    slots, changes = _completed(chosen.slots), [*chosen.changes, Piece("flags", "file", _lay([flags]))]
    backbone = slots["backbone"].extras

    def settings_with(first: Sequence[Tree], inherited: Tree) -> TrainSettings:
        start = [slots[slot].tree for slot in ("backbone", "tuning", "dataset") if slot in slots]
        then = [inherited, _shipped("erm").tree, slots["method"].tree, slots["schedule"].tree]
        return validate(TrainSettings, _lay([*first, *start, *then, *(piece.tree for piece in changes)]), source)

    draft = settings_with([], {})
    if draft.algorithm.class_name == "miro":  # the network that it stays near has the pretrained statistics
        changes.insert(0, Piece("miro", "add-on", {"model.freeze_norm": True}, shipped=True))
        draft = settings_with([], {})
    model, planned = draft.model, _lay([slots["tuning"].tree, *(piece.tree for piece in changes if piece.shipped)])
    found = [kind for kind, mark in KINDS.items() if re.search(mark, model.backbone)]
    found = [kind for kind in found if kind in ("open_clip", "transformer") or model.weights != "random"]
    if found and found[0] != backbone["kind"]:
        backbone = {"kind": found[0]}
    kind = _kinds()[backbone["kind"]]
    frozen = model.tuning == "full" and model.freeze_norm and "frozen_norm" in kind["optimizers"]
    use = "frozen_norm" if frozen else model.tuning
    rates = [{"optimizer": given.get("optimizers", {}).get(use, {})} for given in (kind, backbone)]

    recipe = select(chosen.recipe.bases).changes if chosen.recipe else []
    newly_frozen = frozen and not any(piece.sets("model.freeze_norm") for piece in recipe)
    if newly_frozen or backbone is not slots["backbone"].extras or model.tuning != planned["model"]["tuning"]:
        changes = [_without_rates(piece) for piece in changes]
    if model.is_frozen and "method" not in chosen.slots:
        slots["method"] = _shipped("erm")
    inherited = inherit(model.weights)
    own_backbone = model.backbone == slots["backbone"].tree["model"]["backbone"]
    if own_backbone and not inherited and not any(piece.sets("data.size") and not piece.shipped for piece in changes):
        size = draft.data.size - draft.data.size % int(backbone.get("patch", 1))
        changes.append(Piece("whole patches", "file", {"data.size": size}))
    return settings_with([kind["settings"], *rates], inherited)


def _without_rates(piece: Piece) -> Piece:
    """A shipped recipe's rates are meant for its own backbone and tuning."""
    if not piece.shipped or piece.kind != "recipe":
        return piece
    return replace(piece, tree={key: value for key, value in piece.tree.items() if key != "optimizer"})


def _names(chosen: Chosen, settings: TrainSettings) -> Iterator[str]:
    """What the run might be called, the most fitting first."""
    files = [piece for piece in chosen.changes if piece.kind == "file"]
    recipes, methods = [*filter(None, [chosen.recipe])], [*filter(None, [chosen.slots.get("method")])]
    insisting = [piece for piece in (*reversed(files), *recipes) if piece.insists]
    parts = parts_of(settings)
    for piece in (piece for piece in (*insisting, *recipes, *files, *methods) if piece.title):
        if is_shipped(piece.title):
            yield piece.title
        elif piece.shipped:
            own = parts_of(_settings(select([piece]), {}, lambda _: {}, piece.name))
            if {*own} <= {*parts}:
                yield "+".join([piece.title, *(part for part in parts if part not in own)])
        else:
            beside = [one.name for one in chosen.changes if one.kind == "add-on" and one not in piece.bases]
            yield "+".join([piece.title, *(name for name in beside if name in ADDONS and piece.kind == "recipe")])
