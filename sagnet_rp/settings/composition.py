"""A run's settings and its name, from the configs that were chosen and the user's flags."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from sagnet_rp.errors import UserError
from sagnet_rp.settings.loading import SHIPPED, Tree, compose, merge_all, read_yaml
from sagnet_rp.settings.model import ModelSettings
from sagnet_rp.settings.names import ADDONS, METHODS, describes, is_shipped, parts_of, plain_name_of
from sagnet_rp.settings.pieces import Piece, shipped_piece
from sagnet_rp.settings.slots import Chosen, completed, select
from sagnet_rp.settings.train import TrainSettings


@dataclass(frozen=True)
class BackboneFacts:
    """What only a look at the network or its weights can tell."""

    kind: str | None = None
    """Its entry in `kinds.yaml`, where it is not the slot's own network and needs other rates."""
    usual: Tree = field(default_factory=dict)
    """The preprocessing that its published weights ask for, which a dataset's config may change."""
    inherited: Tree = field(default_factory=dict)
    """The preprocessing of the run that it continues from."""


Inspector = Callable[[ModelSettings, bool], BackboneFacts]
"""Takes the model's settings, and whether its backbone is the one that the slot names."""


def compose_run(pieces: Sequence[Piece], flags: Tree, inspect: Inspector, name: str = "") -> TrainSettings:
    """Return the settings of a run. It is called `name` if that describes it, and else gets the most fitting name."""
    chosen = select(pieces)
    source = " + ".join(sorted(piece.name for piece in pieces))
    settings = compose(TrainSettings, _layers(chosen, flags, inspect, source), source)
    if "method" in flags:
        if not describes(settings.method, settings):
            raise UserError(
                f"--method {settings.method}: these settings are {plain_name_of(settings)}; choose another name"
            )
        return settings
    names = [name, *_offered_names(chosen, settings)]
    fitting = next((name for name in names if name and describes(name, settings)), plain_name_of(settings))
    return settings.model_copy(update={"method": fitting})


def _layers(chosen: Chosen, flags: Tree, inspect: Inspector, source: str) -> list[Tree]:
    """Return the trees that make the settings, from the one that any other overrides to the one that overrides all."""
    slots = completed(chosen.slots)
    changes = [*chosen.changes, Piece("flags", "file", merge_all(TrainSettings, [flags]))]
    model_slots = [slots["backbone"].tree, slots["tuning"].tree]

    # The rates and the preprocessing follow the model that the user ends up with, so that is read first.
    needs = _needs_of_algorithm([slots["method"], *changes])
    asked = merge_all(TrainSettings, [*model_slots, slots["schedule"].tree, needs, *_trees(changes)])
    model = compose(TrainSettings, [{"model": asked["model"]}], source).model
    is_own_backbone = model.backbone == slots["backbone"].tree["model"]["backbone"]
    facts = inspect(model, is_own_backbone)

    is_other_kind = facts.kind not in (None, slots["backbone"].extras["kind"])
    backbone: Tree = {"kind": facts.kind} if is_other_kind else slots["backbone"].extras
    kind = _kinds()[backbone["kind"]]
    has_frozen_norm = model.tuning == "full" and model.freeze_norm and "frozen_norm" in kind["optimizers"]
    use = "frozen_norm" if has_frozen_norm else model.tuning
    rates = [{"optimizer": owner.get("optimizers", {}).get(use, {})} for owner in (kind, backbone)]
    if is_other_kind or not _suits_recipe(chosen, slots["tuning"], model, has_frozen_norm):
        changes = [_without_rates(piece) for piece in changes]

    erm = shipped_piece("erm")
    method = erm if model.is_frozen and "method" not in chosen.slots else slots["method"]
    dataset = slots["dataset"].tree if "dataset" in slots else {}
    layers = [kind["settings"], *rates, *model_slots, facts.usual, dataset, facts.inherited]
    layers += [erm.tree, method.tree, slots["schedule"].tree, needs, *_trees(changes)]

    is_size_given = any(piece.sets("data.size") and not piece.shipped for piece in changes)
    size = asked.get("data", {}).get("size")
    if size and is_own_backbone and not facts.inherited and not is_size_given:
        layers.append({"data.size": int(size) - int(size) % int(backbone.get("patch", 1))})
    return layers


def _trees(pieces: Sequence[Piece]) -> list[Tree]:
    return [piece.tree for piece in pieces]


@cache
def _kinds() -> Tree:
    return read_yaml(SHIPPED / "kinds.yaml")


def _needs_of_algorithm(pieces: Sequence[Piece]) -> Tree:
    """Return the settings that a shipped algorithm needs, however it was chosen."""
    name = merge_all(TrainSettings, _trees(pieces)).get("algorithm", {}).get("class")
    return shipped_piece(name).extras.get("needs", {}) if isinstance(name, str) and name in METHODS else {}


def _suits_recipe(chosen: Chosen, tuning: Piece, model: ModelSettings, has_frozen_norm: bool) -> bool:
    """Whether the model still learns in the way for which a shipped recipe chose its rates."""
    shipped_changes = [piece for piece in chosen.changes if piece.shipped]
    planned = merge_all(TrainSettings, [tuning.tree, *_trees(shipped_changes)])["model"]["tuning"]
    recipe_changes = select(chosen.recipe.bases).changes if chosen.recipe else []
    planned_frozen_norm = any(piece.sets("model.freeze_norm") for piece in recipe_changes)
    return model.tuning == planned and (planned_frozen_norm or not has_frozen_norm)


def _without_rates(piece: Piece) -> Piece:
    if not piece.shipped or piece.kind != "recipe":
        return piece
    return replace(piece, tree={key: value for key, value in piece.tree.items() if key != "optimizer"})


def _offered_names(chosen: Chosen, settings: TrainSettings) -> Iterator[str]:
    """Yield what the run might be called, the most fitting first."""
    files = [piece for piece in chosen.changes if piece.kind == "file"]
    recipes = [chosen.recipe] if chosen.recipe else []
    methods = [chosen.slots["method"]] if "method" in chosen.slots else []
    explicit = [piece for piece in (*reversed(files), *recipes) if piece.sets_method]
    parts = parts_of(settings)
    for piece in (*explicit, *recipes, *files, *methods):
        if not piece.title:
            continue
        if is_shipped(piece.title):
            yield piece.title
        elif piece.shipped:
            own_parts = _parts_alone(piece)
            if set(own_parts) <= set(parts):
                yield "+".join([piece.title, *(part for part in parts if part not in own_parts)])
        elif piece.kind == "recipe":
            addons = [other.name for other in chosen.changes if other.kind == "add-on" and other not in piece.bases]
            yield "+".join([piece.title, *(name for name in addons if name in ADDONS)])
        else:
            yield piece.title


def _parts_alone(piece: Piece) -> list[str]:
    """Return the methods and add-ons that a shipped name stands for by itself."""
    alone = select([piece])
    trees = [shipped_piece("erm").tree, completed(alone.slots)["method"].tree, *_trees(alone.changes)]
    return parts_of(compose(TrainSettings, trees, piece.name))
