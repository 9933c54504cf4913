"""The methods of a sweep: which configs make each, and what it is in words."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sagnet_rp.errors import UserError, about, brief
from sagnet_rp.settings.loading import Config, Tree, find_config, flatten, merge, read_config, validate
from sagnet_rp.settings.train import TrainSettings, is_within

MethodChoice = Config | type
"""A config, several joined by `+`, an Algorithm class, or settings that include a `method` name."""

SAGNET = ("model.sr", "model.cr", "model.adversary")
DATASET = ("data.name", "data.root")


@dataclass(frozen=True)
class _Part:
    name: str
    tree: Tree
    overlay: bool

    def sets(self, groups: tuple[str, ...]) -> bool:
        return any(is_within(name, groups) for name in flatten(self.tree))


@dataclass(frozen=True)
class Method:
    configs: list[str]
    """The names of those that it was made of, in order."""
    tree: Tree

    def settings(self, changes: Mapping[str, Any] | None = None) -> TrainSettings:
        return validate(TrainSettings, merge(self.tree, changes or {}, TrainSettings), " + ".join(self.configs))

    def describe(self) -> str:
        settings = self.settings()
        model, algorithm = settings.model, settings.algorithm.class_name
        parts = {
            "style randomization": model.sr.enabled,
            "random projection": model.sr.enabled and model.sr.rp,
            "the adversary": model.adversary.weight,
            "a frozen backbone": model.tuning == "probe",
            "SAM": settings.optimizer.sam,
            settings.average.kind.upper(): settings.average.kind != "none",
        } | {f"the layer {name}": True for name in settings.layers}
        extras = ", ".join(name for name, present in parts.items() if present)
        loss = "cross-entropy" if algorithm == "erm" else f"the loss {algorithm}"
        return f"{settings.method} = {' + '.join(self.configs) or 'defaults'}: {loss}" + (extras and f" with {extras}")


def list_methods(configs: Sequence[Config], choices: Sequence[MethodChoice], overrides: Tree) -> list[Method]:
    """With `choices`, the configs are one recipe. Without, each config is a method, and overlays apply to all."""
    parts = [_read(config) for config in configs]
    recipes, overlays = [part for part in parts if not part.overlay], [part for part in parts if part.overlay]
    if choices:
        chains = [_on_recipe(choice, parts) for choice in choices]
        return [_stack(chain, {"method": name} | overrides) for name, chain in chains]
    return [_stack(chain, overrides) for chain in [[recipe, *overlays] for recipe in recipes] or [overlays]]


def _stack(parts: list[_Part], overrides: Tree) -> Method:
    tree: Tree = {}
    for changes in (*(part.tree for part in parts), overrides):
        tree = merge(tree, changes, TrainSettings)
    return Method([part.name for part in parts], tree)


def _read(config: Config) -> _Part:
    if isinstance(config, Mapping):
        return _Part("settings", read_config(config, TrainSettings)[0], overlay=True)
    path = find_config(config)
    tree, overlay = read_config(path, TrainSettings)
    return _Part(os.fspath(config), tree if overlay else {"method": path.stem} | tree, overlay)


def _on_recipe(choice: MethodChoice, recipe: list[_Part]) -> tuple[str, list[_Part]]:
    """A method starts from ERM, unless it speaks of SagNet's parts itself."""
    with about("--methods"):
        name, own = _parts_of(choice)
    start = [] if any(part.sets(SAGNET) for part in own) else [_read("erm")]
    if any(part.sets(DATASET) for part in own):  # a whole recipe, which the overlays are to adjust like any other
        return name, [*(p for p in recipe if not p.overlay), *start, *own, *(p for p in recipe if p.overlay)]
    return name, [*recipe, *start, *own]


def _parts_of(choice: MethodChoice) -> tuple[str, list[_Part]]:
    if isinstance(choice, type):
        tree = merge({}, {"algorithm": choice}, TrainSettings)
        return choice.__name__, [_Part(choice.__name__, tree, overlay=True)]
    if isinstance(choice, Mapping):
        if "method" not in choice:
            raise UserError(f"{brief(choice)} needs a name, as in {{'method': 'mine', ...}}")
        return choice["method"], [_read(choice)]
    joined = isinstance(choice, str) and not os.path.isfile(os.path.expanduser(choice))  # noqa: PTH111, PTH113
    names = str(choice).split("+") if joined else [choice]
    parts = [_read(name) for name in names]
    stems = [str(part.tree.get("method") or find_config(name).stem) for name, part in zip(names, parts, strict=True)]
    if sum(part.sets(("algorithm",)) for part in parts) > 1:
        raise UserError(f"{choice} joins two algorithms, and a run has one")
    erm = {name: value for name, value in flatten(_read("erm").tree).items() if name != "method"}
    # Those that build on ERM go first, so that they do not turn off the SagNet of another.
    return "+".join(stems), sorted(parts, key=lambda part: not erm.items() <= flatten(part.tree).items())
