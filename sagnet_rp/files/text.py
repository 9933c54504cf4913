"""Users' text: reading it, in a CSV too, and showing it."""

import csv
import io
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from sagnet_rp.errors import UserError, first_few

UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
DELIMITERS = ",;\t"
TITLE_ROWS = 20  # how far down the header is looked for


def printable(text: object, keep: str = "") -> str:
    """Text with escapes for control characters, but those to `keep`, and for the bytes of a name that is not UTF-8."""
    return UNPRINTABLE.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], str(text))


def read_text(path: Path) -> str:
    """A UTF-8 file, with or without a byte-order mark."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text (byte {error.start}): save it as UTF-8") from None


class CsvRow(NamedTuple):
    line: int
    cells: dict[str, str]
    """Stripped text by `column_key`. A cell or a column that is missing reads as blank."""


@dataclass(frozen=True)
class CsvTable:
    columns: dict[str, str]
    """Each named column's key, and its name as the file spells it."""
    rows: list[CsvRow]
    delimiter: str
    """With a semicolon, numbers may have a decimal comma."""


def column_key(name: str) -> str:
    return canonical(name).strip().lower()


def read_csv(
    file: Path, required: Sequence[str], advice: str = "", whole_rows: bool = False, any_of: Sequence[str] = ()
) -> CsvTable:
    """Return the rows under the first line that names every `required` column and one of `any_of`, in any case.

    That line shows the delimiter. Titles above it, blank rows and repeats of it are passed over. `advice` ends the
    message about a missing column, and `whole_rows` refuses a row that is shorter than the header.
    """
    lines = io.StringIO(read_text(file)).readlines()
    start, delimiter, names = _find_header(file, lines, [*map(column_key, required)], any_of, advice)
    header = [column_key(name) for name in names]
    reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True, strict=True)
    rows = []
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if not any(cells) or [column_key(cell.lstrip("\ufeff")) for cell in cells] == header:  # joined files
                continue
            if any(cells[len(header) :]):
                raise csv.Error(f"{len(cells)} cells under {len(header)} columns; quote cells that hold {delimiter!r}")
            if whole_rows and len(cells) < len(header):
                raise csv.Error(f"{len(cells)} cells under {len(header)} columns")
            rows.append(CsvRow(start + 1 + reader.line_num, defaultdict(str, zip(header, cells, strict=False))))
    except csv.Error as error:
        raise UserError(f"{file}: line {start + 1 + reader.line_num}: {error}") from None
    return CsvTable({key: name.strip() for key, name in zip(header, names, strict=True) if key}, rows, delimiter)


def _find_header(
    file: Path, lines: list[str], required: list[str], any_of: Sequence[str], advice: str
) -> tuple[int, str, list[str]]:
    """Return the number, the delimiter and the names of the earliest line that lacks the fewest columns."""

    def lacking(names: list[str]) -> list[str]:
        keys = set(map(column_key, names))
        return [key for key in required if key not in keys] + list(any_of[:1] if keys.isdisjoint(any_of) else ())

    filled = [number for number, line in enumerate(lines) if line.strip(f"{DELIMITERS} \n")][:TITLE_ROWS]
    readings = [(number, mark, _names(lines[number], mark)) for number in filled for mark in DELIMITERS]
    start, delimiter, names = min(
        readings, key=lambda reading: (len(lacking(reading[2])), reading[0], -len(reading[2])), default=(0, ",", [])
    )
    keys = [column_key(name) for name in names if name.strip()]
    if missing := lacking(names):
        found = first_few([repr(name[:40]) for name in names], 8).replace("; ", ", ") or "nothing"
        raise UserError(f"{file}: the header has no column {', '.join(missing)}; it has {found}. {advice}".strip(" ."))
    if len(set(keys)) < len(keys):
        twice = next(key for key in keys if keys.count(key) > 1)
        raise UserError(f"{file}: the header must name each column once, and repeats {twice[:40]!r}")
    return start, delimiter, names


def _names(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:  # longer than any header
        return []


def canonical(name: str) -> str:
    """One spelling for accents, which macOS stores decomposed."""
    return unicodedata.normalize("NFC", name)


def markdown_text(text: str) -> str:
    """A user's text, which starts no markup."""
    return re.sub(r"([\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", printable(text))
