"""Results, on standard output."""

import json
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from sagnet_rp.files.text import UNPRINTABLE, printable


def print_json(result: object) -> None:
    """Strict JSON: a number that is not finite is null, and an odd file name reads back as it was."""
    finite = json.loads(json.dumps(result, default=str), parse_constant=lambda _: None)
    text = json.dumps(finite, indent=2, ensure_ascii=False)
    print(UNPRINTABLE.sub(lambda found: found[0] if found[0] == "\n" else json.dumps(found[0])[1:-1], text))


def print_lines(*lines: object) -> None:
    for line in lines:
        print(printable(line, keep="\n"))


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[object]], title: str = "", notes: Iterable[str] = ()
) -> None:
    """Cells are shown as they are: never as markup, and never cut short. A rich `Text` keeps its style."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for position, name in enumerate(header):
        table.add_column(Text(printable(name)), justify="right" if position else "left", overflow="fold")
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else Text(printable(cell)) for cell in row))
    console = Console(width=None if Console().is_terminal else 1000)
    if title:
        print_lines(title)
    console.print(table)
    print_lines(*notes)


def percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{100 * fraction:.1f}"
