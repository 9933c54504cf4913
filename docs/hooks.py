"""MkDocs hooks: the front page is the README, and the reference pages are filled in from the code."""

import io
import os
from collections.abc import Iterator
from contextlib import redirect_stdout, suppress
from dataclasses import is_dataclass
from importlib import import_module
from itertools import groupby
from pathlib import Path
from typing import Any
from unittest.mock import patch

from mkdocs.structure.files import File, Files
from pydantic import BaseModel

import sagnet_rp
from sagnet_rp.cli.main import COMMANDS
from sagnet_rp.cli.parsing import settings_of, summary
from sagnet_rp.settings.train import TrainSettings

ROOT = Path(__file__).resolve().parents[1]
MARK = "<!-- generated -->"


def on_files(files: Files, config: Any) -> Files:
    for page, source in {
        "index.md": "README.md",
        **{name: name for name in ("CONTRIBUTING.md", "CHANGELOG.md")},
    }.items():
        text = (ROOT / source).read_text(encoding="utf-8").replace("](docs/", "](")
        files.append(File.generated(config, page, content=text))
    return files


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    if MARK not in markdown:
        return markdown
    sections = {"api": _api, "commands": _commands, "settings": _settings}[page.file.name]
    return markdown.replace(MARK, "\n\n".join(sections()))


def _api() -> Iterator[str]:
    public = [getattr(sagnet_rp, name) for name in sagnet_rp.__all__]
    functions = [member for member in public if not isinstance(member, type)]
    returned = [function.__annotations__.get("return") for function in functions]
    results = [kind for kind in dict.fromkeys(returned) if is_dataclass(kind) or _is_model(kind)]
    classes = [member for member in public if member not in (*functions, *results)]
    for title, members in {"Functions": functions, "Classes": classes, "What the functions return": results}.items():
        yield f"## {title}"
        options = "show_if_no_docstring: true, inherited_members: true" if members is results else ""
        for member in members:
            yield f"::: {member.__module__}.{member.__qualname__}\n    options: {{heading_level: 3, {options}}}"


def _is_model(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, BaseModel)


def _commands() -> Iterator[str]:
    for command in COMMANDS:
        for action in (["check"], ["download"]) if command == "data" else ([],):
            yield f"## {' '.join([command, *action])}\n\n```text\n{_help(command, action)}```"


def _help(command: str, action: list[str]) -> str:
    """The settings that commands share with `train` have their own page; the others are shown in full."""
    module = import_module(f"sagnet_rp.cli.{command.replace('-', '_')}")
    in_full = command.startswith(("styl", "train-", "domain-", "shape-"))
    with redirect_stdout(io.StringIO()) as text, patch.dict(os.environ, COLUMNS="100"), suppress(SystemExit):
        module.main([*action, "--help", *["all"] * in_full])
    return text.getvalue()


def _settings() -> Iterator[str]:
    def group(setting: tuple[str, Any]) -> str:
        return setting[0].rpartition(".")[0]

    settings = list(settings_of(TrainSettings))
    order = list(dict.fromkeys(map(group, settings)))
    for name, members in groupby(sorted(settings, key=lambda setting: order.index(group(setting))), group):
        rows = [f"| `{setting}` | {_cell(summary(field))} |" for setting, field in members]
        yield "\n".join([f"## {name or 'The run'}", "", "| Setting | Meaning |", "|---|---|", *rows])


def _cell(text: str) -> str:
    return text.replace("<", "&lt;").replace("|", "&#124;").replace("*", "&#42;")
