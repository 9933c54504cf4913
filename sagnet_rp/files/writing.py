"""Writes that happen whole or not at all, in which users' text stays text."""

import csv
import io
import json
import os
import shutil
import uuid
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

from sagnet_rp.errors import UserError
from sagnet_rp.files.formats import RECORD


@contextmanager
def atomic(path: Path, is_slow: bool = False) -> Iterator[Path]:
    """Yield a hidden sibling of `path` to make a file or a folder at, and rename it to `path` on success.

    The sibling keeps the suffix, from which many writers take the format. Where writing `is_slow`, it may well be
    killed, so the sibling always has the same name and the next attempt replaces it.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    mark = uuid.uuid5(uuid.NAMESPACE_URL, ascii(path.name)) if is_slow else uuid.uuid4()
    partial = path.with_name(f".partial-{mark.hex[:12]}{path.suffix}")
    try:
        yield partial
        if partial.is_file():
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):  # a full disk names no file by itself
            error.filename = str(path)
        raise
    finally:
        if partial.is_dir():
            shutil.rmtree(partial)
        partial.unlink(missing_ok=True)


def check_outputs(
    outputs: Iterable[Path],
    inputs: Iterable[Path] = (),
    suffixes: Collection[str] = (),
    mark: str = "",
    run: Path | None = None,
) -> None:
    """The one rule for every file that a user names: it may replace only an earlier output of its own kind.

    So it is no input under any name, and no file of a run other than `run`. Where such outputs always hold a `mark`,
    a file without it is someone else's.
    """
    existing = {}
    for path in outputs:
        if suffixes and path.suffix.lower() not in suffixes:
            raise UserError(f"{path}: the name must end in one of {', '.join(sorted(suffixes))}")
        if path.is_dir():
            raise UserError(f"{path} is a folder: give a file's name")
        if path.exists():
            existing[path.stat().st_dev, path.stat().st_ino] = path
    for path in inputs if existing else ():
        if path.exists() and (same := existing.get((path.stat().st_dev, path.stat().st_ino))):
            raise UserError(f"writing {same} would overwrite the input {path}: choose another place")
    for path in existing.values():
        owner = next((folder for folder in path.resolve().parents if (folder / RECORD).exists()), None)
        if owner and (owner != run.resolve() if run else not mark):
            raise UserError(f"{path} belongs to the run {owner}: choose another place")
        if mark and mark.encode() not in path.read_bytes():
            raise UserError(f"{path} exists, and is no earlier output of this kind: choose another place, or delete it")


def check_outside(out: Path, dataset: Path) -> None:
    if dataset.is_dir() and out.resolve().is_relative_to(dataset.resolve()):
        raise UserError(f"--out: {out} lies inside {dataset}, where it would be read as data. Choose a folder outside")


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")  # a file's name need not be UTF-8


def csv_lines(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    """Yield a CSV's lines. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    for row in chain([header], rows):
        text = io.StringIO()
        csv.writer(text, lineterminator="\r\n").writerow(
            map(_as_text, row)
        )  # a cell is quoted for those two characters
        yield text.getvalue().removesuffix("\r\n") + "\n"


def _as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str | Path) and str(cell).startswith(tuple("=+-@\t\r")) else cell


def csv_text(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "".join(csv_lines(header, rows))


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write each row as it comes, so that they need not fit into memory."""
    check_outputs([path], mark=",".join(header[:3]))
    with atomic(path, is_slow=True) as partial, partial.open("w", encoding="utf-8", errors="backslashreplace") as file:
        file.writelines(csv_lines(header, rows))


def write_json(path: Path, content: object) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False) + "\n")
