"""`--help`: the common flags at first, and the rest on request."""

import argparse
from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from sagnet_rp.settings.base import fields_of
from sagnet_rp.settings.merging import alternatives, group_of

FEW = 20
"""A command with no more settings than this shows them all."""

COMMON = {
    "data.root",
    "data.target",
    "data.sources",
    "data.size",
    "data.per_domain",
    "model.backbone",
    "model.weights",
    "model.tuning",
    "optimizer.lr",
    "trainer.max_steps",
    "trainer.device",
    "trainer.devices",
    "trainer.precision",
}
"""The members of groups that are shown beside the settings that are in no group."""


class Formatter(argparse.HelpFormatter):
    """Leaves room for a dotted flag beside its description."""

    def __init__(self, prog: str) -> None:
        super().__init__(prog, max_help_position=30)


class Help(argparse.Action):
    """`--help`, `--help GROUP` and `--help all`."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.settings: dict[str, argparse.Action] = {}

    def __call__(self, parser: Any, namespace: Any, topic: Any, option_string: Any = None) -> None:
        if topic and topic != "all":
            self._keep_group(parser, topic)
        elif not topic and len(self.settings) > FEW:
            self._keep_common(parser)
        parser.print_help()
        parser.exit()

    def _groups(self) -> str:
        return ", ".join(dict.fromkeys(name.partition(".")[0] for name in self.settings if "." in name))

    def _keep_group(self, parser: Any, topic: str) -> None:
        shown = [action for name, action in self.settings.items() if f".{topic}." in f".{name}."]
        if not shown:
            parser.error(f"no settings are named {topic!r}; choose from {self._groups() or 'their names'}, or all")
        for action in parser._actions:
            action.help = action.help if action in shown else argparse.SUPPRESS

    def _keep_common(self, parser: Any) -> None:
        rest = [action for name, action in self.settings.items() if "." in name and name not in COMMON]
        for action in rest:
            action.help = argparse.SUPPRESS
        if rest:
            more = f"{len(rest)} more settings: `--help all`, or `--help GROUP` for one of {self._groups()}."
            parser.epilog = f"{parser.epilog or ''} {more}".strip()


def settings_of(model: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Every setting under its dotted name, with the groups that can be given as one value."""
    for name, field in fields_of(model).items():
        group = group_of(field.annotation)
        if group is None or len(alternatives(field.annotation)) > 1 or {"preset", "class"} & set(fields_of(group)):
            yield prefix + name, field
        if group is not None:
            yield from settings_of(group, f"{prefix}{name}.")


def summary(field: FieldInfo) -> str:
    """A setting's description, its choices and its default."""
    group = group_of(field.annotation)
    if group and "class" in fields_of(group) and not field.description:
        return summary(fields_of(group)["class"])
    parts = [" ".join((field.description or "").split())]
    literals = [kind for kind in alternatives(field.annotation) if get_origin(kind) is Literal]
    if literals:
        others = [kind for kind in alternatives(field.annotation) if kind not in (*literals, type(None))]
        choices = ", ".join(str(choice) for kind in literals for choice in get_args(kind))
        parts.append(f"Also takes {choices}." if others else f"One of {choices}.")
    if isinstance(field.default, str | int | float | tuple) and field.default not in ("", ()):
        parts.append(f"Default: {_as_typed(field.default)}.")
    return " ".join(parts).strip()


def _as_typed(value: object) -> str:
    if isinstance(value, tuple):
        return " ".join(map(_as_typed, value))
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:g}" if isinstance(value, float) else str(value)
