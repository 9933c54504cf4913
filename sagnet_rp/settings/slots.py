"""The five slots of a run, and how names in any order choose one config for each."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from sagnet_rp.errors import UserError
from sagnet_rp.settings.loading import Tree
from sagnet_rp.settings.pieces import Piece, require_disjoint, shipped_piece
from sagnet_rp.settings.train import is_within

SLOTS = {
    "backbone": [
        *("model.backbone", "model.weights", "model.stride", "model.dropout", "model.text"),
        *("data.eval_crop", "data.resize", "optimizer"),
    ],
    "tuning": ["model.tuning", "model.blend", "model.lora", "model.probe", "optimizer"],
    "dataset": [
        *("data.name", "data.root", "data.columns", "data.target", "data.sources", "data.split", "data.val_fraction"),
        *("data.split_seed", "data.value_range", "data.eval_crop", "data.symmetry", "data.zoom", "data.views"),
        *("data.balance_classes", "data.augment", "data.cache", "data.workers", "selection.metric"),
    ],
    "method": ["model.sr", "model.cr", "model.adversary", "layers", "algorithm"],
    "schedule": [
        *("data.size", "data.per_domain", "data.single_source_factor", "data.augment.start_size"),
        *("data.augment.full_size_from", "average", "selection.rule"),
        *("trainer.max_steps", "trainer.accumulate", "trainer.val_every", "trainer.save_every"),
    ],
}
"""The settings that each slot owns."""
MIXED_GROUPS = ("data", "data.augment", "model", "optimizer", "selection", "trainer")
"""The groups of settings whose members have different owners."""
DEFAULTS = {"backbone": "resnet18", "tuning": "fine_tune", "schedule": "full", "method": "sagnet"}


@dataclass(frozen=True)
class Chosen:
    """The slots that were named, and the changes that are laid over them in turn."""

    slots: dict[str, Piece]
    changes: list[Piece]
    recipe: Piece | None = None
    """The recipe, unless a name beside it has made the run something else."""


def select(pieces: Sequence[Piece]) -> Chosen:
    """Sort the pieces into slots and changes. A slot's name beside a recipe replaces that slot of the recipe whole."""
    named = _one_for_each_slot(pieces)
    addons = {piece.name: piece for piece in pieces if piece.kind == "add-on"}
    changes = [*require_disjoint([*addons.values()]), *(piece for piece in pieces if piece.kind == "file")]
    recipe = named.pop("recipe", None)
    if recipe is None:
        return Chosen(named, changes)

    own = select(recipe.bases)
    if recipe.sets("optimizer", "model.backbone"):  # its rates are meant for the backbone that it has by itself
        own.slots["backbone"] = completed(own.slots)["backbone"]
    recipe_changes = []
    for piece in (*own.changes, recipe):
        if piece.kind != "add-on":
            piece = replace(piece, kind="recipe", tree=_without_slots(piece.tree, named))
        recipe_changes.append(piece)

    defining_slots = {"backbone", "tuning", "method"} if recipe.shipped else {"method"}
    is_still_itself = defining_slots.isdisjoint(named)
    return Chosen(own.slots | named, [*recipe_changes, *changes], recipe if is_still_itself else None)


def completed(named: Mapping[str, Piece]) -> dict[str, Piece]:
    """Return the slots, where each that nobody named takes the usual choice of the others, or else its default."""
    slots = dict(named)
    for slot, default in DEFAULTS.items():
        if slot not in slots:
            slots[slot] = shipped_piece(_usual_choice(slot, slots) or default)
    return slots


def owners(setting: str) -> list[str]:
    """Return the slots that name this setting most closely."""
    claims = [(key, slot) for slot, keys in SLOTS.items() for key in keys if is_within(setting, [key])]
    closest = max((len(key) for key, _ in claims), default=0)
    return [slot for key, slot in claims if len(key) == closest]


def _one_for_each_slot(pieces: Sequence[Piece]) -> dict[str, Piece]:
    named: dict[str, Piece] = {}
    for piece in sorted(pieces, key=lambda piece: piece.name):
        if piece.kind not in (*SLOTS, "recipe"):
            continue
        first = named.setdefault(piece.kind, piece)
        if first != piece:
            advice = "join them with +, or " if piece.kind == "method" else ""
            raise UserError(f"{first.name} and {piece.name} are both a {piece.kind}: {advice}name one")
    return named


def _usual_choice(slot: str, slots: Mapping[str, Piece]) -> str | None:
    for other in ("schedule", "tuning", "backbone", "dataset"):
        if other in slots and slot in slots[other].extras.get("usual", ()):
            return slots[other].extras["usual"][slot]
    return None


def _without_slots(tree: Tree, slots: Collection[str], prefix: str = "") -> Tree:
    """Return what is left of a recipe's own settings once these slots are replaced. SAM is no part of a rate."""
    kept = {}
    for key, value in tree.items():
        name = prefix + key
        if isinstance(value, dict) and name in MIXED_GROUPS:
            kept[key] = _without_slots(value, slots, f"{name}.")
        elif name == "optimizer.sam" or set(owners(name)).isdisjoint(slots):
            kept[key] = value
    return kept
