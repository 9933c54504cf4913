"""Result files in which users' text stays text."""

import csv
import io
import json
from collections.abc import Iterable, Sequence
from pathlib import Path

from sagnet_rp.files.atomic import write_text


def csv_text(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe. Numbers stay numbers."""
    return "".join(map(_line, (header, *rows)))


def _line(row: Sequence[object]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\r\n").writerow(  # a cell is quoted for the terminator's characters
        f"'{cell}" if isinstance(cell, str | Path) and str(cell).startswith(tuple("=+-@\t\r")) else cell for cell in row
    )
    return text.getvalue().removesuffix("\r\n") + "\n"


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    write_text(path, csv_text(header, rows))


def write_json(path: Path, content: object) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False) + "\n")
