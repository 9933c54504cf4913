"""Dotted flags from typed settings."""

import argparse
import re
from collections.abc import Collection, Sequence
from difflib import get_close_matches
from itertools import takewhile
from typing import Any, NoReturn, TypeVar, get_origin

from pydantic import BaseModel

from sagnet_rp.cli.help import Formatter, Help, settings_of, summary
from sagnet_rp.errors import UserError, brief
from sagnet_rp.settings.loading import Tree, Unquoted, as_overrides, parse_yaml, resolve
from sagnet_rp.settings.merging import alternatives, group_of

S = TypeVar("S", bound=BaseModel)
SETTING = "setting:"  # marks the destinations that `add_settings` made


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
        help="YAML files or shipped names. They change the defaults in turn, and flags win over all.",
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
        if len(values) == 1 and values[0].startswith("["):
            values = flag_value(values[0])
        setattr(namespace, self.dest, [*getattr(namespace, self.dest, []), *values])
