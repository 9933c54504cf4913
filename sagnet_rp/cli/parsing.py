"""Dotted flags from typed settings, and `--help`, which shows the common flags at first and the rest on request."""

import argparse
import re
from collections.abc import Collection, Iterator, Sequence
from difflib import get_close_matches
from itertools import takewhile
from typing import Any, Literal, NoReturn, TypeVar, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from sagnet_rp.errors import UserError, brief
from sagnet_rp.settings.base import fields_of
from sagnet_rp.settings.loading import Tree, alternatives, as_overrides, group_of, resolve
from sagnet_rp.settings.yaml_text import Unquoted, parse_yaml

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
S = TypeVar("S", bound=BaseModel)
SETTING = "setting:"  # marks the destinations that `add_settings` made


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


class Parser(argparse.ArgumentParser):
    """Turns a mistake into a `UserError` with the valid choices."""

    open_groups: tuple[str, ...] = ()
    """Prefixes under which the user picks the names, such as `--layers.`."""

    def __init__(self, **options: Any) -> None:
        options |= {"allow_abbrev": False, "formatter_class": Formatter, "add_help": False}
        super().__init__(**options)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # argparse takes -1e-3 for a flag
        self.help = Help(["-h", "--help"], argparse.SUPPRESS, nargs=0, default=argparse.SUPPRESS, help="Show this.")
        self._add_action(self.help)

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message:.900} (see `{self.prog} --help`)")

    def parse_args(self, args: Sequence[str]) -> argparse.Namespace:  # type: ignore[override]
        if any("\0" in word for word in args):
            self.error("an argument holds a NUL character")
        flags = [word.partition("=") for word in takewhile(lambda word: word != "--", args) if word.startswith("--")]
        for flag, _, value in flags:
            if value == "--":  # argparse would drop it, and store a list
                self.error(f"{flag} needs a value")
            if flag.startswith(self.open_groups) and flag not in self._option_string_actions:
                self.add_argument(flag, dest=SETTING + flag[2:], type=flag_value, default=argparse.SUPPRESS)
            elif flag not in self._option_string_actions:
                self._refuse(flag)
        return super().parse_args(args)

    def _refuse(self, flag: str) -> NoReturn:
        known = [name for name in self._option_string_actions if name.startswith("--")]
        guess = get_close_matches(flag, known, n=1)
        group = (guess[0] if guess else flag).rpartition(".")[0]
        choices = [name for name in known if name.rpartition(".")[0] == group] or [n for n in known if "." not in n]
        hint = f" Did you mean {guess[0]}?" if guess else ""
        raise UserError(f"unknown flag {flag}.{hint}\nChoose from {', '.join(choices)}")


def command_parser(name: str, description: str | None) -> Parser:
    parser = Parser(prog=f"sagnet-rp {name}", description=description)
    parser.add_argument("--json", action="store_true", help="Print the result as JSON, and nothing else.")
    return parser


def flag_value(text: str) -> Any:
    """A flag's text; in brackets or braces it is a YAML list or mapping."""
    return parse_yaml(text, brief(text)) if text.startswith(("[", "{")) else Unquoted(text)


def add_settings(parser: Parser, model: type[BaseModel], without: Collection[str] = ()) -> None:
    """Add `-c` and a dotted flag for each setting of `model`."""
    parser.add_argument(
        "-c",
        "--config",
        action="extend",
        nargs="+",
        default=[],
        help="Shipped names (see `sagnet-rp configs`) and YAML files. Flags win over all.",
    )
    parser.help.nargs, parser.help.metavar = "?", "GROUP"
    parser.help.help = "Show the common flags, the flags of a group, or all."
    parser.usage = parser.usage or f"{parser.format_usage().removeprefix('usage: ').rstrip()} [--SETTING VALUE ...]"
    for name, field in settings_of(model):
        if name in without:
            continue
        kinds = {get_origin(kind) or kind for kind in alternatives(field.annotation)}
        options: dict[str, Any] = {"type": Unquoted}
        if dict in kinds or group_of(field.annotation):
            parser.open_groups += (f"--{name}.",) if dict in kinds else ()
            options = {"type": flag_value}
        elif kinds & {list, tuple}:
            options = {"nargs": "*", "action": _ListAction}
        elif bool in kinds:
            options = {"nargs": "?", "const": "true"}
        parser.help.settings[name] = parser.add_argument(
            f"--{name}",
            dest=SETTING + name,
            metavar="X",
            default=argparse.SUPPRESS,
            help=summary(field).replace("%", "%%"),
            **options,
        )


def overrides(args: argparse.Namespace) -> Tree:
    """The settings given as flags, a group before its members."""
    return as_overrides(
        {key.removeprefix(SETTING): value for key, value in vars(args).items() if key.startswith(SETTING)}
    )


def read_settings(args: argparse.Namespace, model: type[S]) -> S:
    return resolve(model, args.config, overrides(args))


class _ListAction(argparse.Action):
    """Takes `a b` or `[a, b]`. A repeated flag adds to the list."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option_string: Any = None) -> None:
        if len(values) == 1 and values[0].startswith("[") and values[0].rstrip().endswith("]"):
            values = flag_value(values[0])
        setattr(namespace, self.dest, [*getattr(namespace, self.dest, []), *values])
