"""`manifest.jsonl`: which content and styles made each picture of a folder job, one JSON object a line."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from sagnet_rp.errors import UserError
from sagnet_rp.formats import FORMAT, check_format

NAME = "manifest.jsonl"


@dataclass(frozen=True)
class Entry:
    output: str
    """Relative to the manifest's folder. The other paths are absolute."""
    content: str
    styles: list[str]
    settings: dict[str, Any]
    weights: dict[str, str]
    stamps: list[list[int]]
    """The size and modification time of the content and of each style."""
    rp: str = ""
    """The preset that was used, which is not that of the settings where RP gave way."""

    def difference(self, other: "Entry") -> str | None:
        """The first thing, apart from edits to the input files, that tells two entries for one output apart."""
        ours, theirs = (
            {"content": entry.content, "styles": entry.styles, **entry.settings, **entry.weights}
            for entry in (self, other)
        )
        return next((key for key, value in ours.items() if theirs.get(key) != value), None)


def stamps(paths: list[Path]) -> list[list[int]]:
    return [[status.st_size, status.st_mtime_ns] for status in map(Path.stat, paths)]


def read_manifest(folder: Path) -> dict[str, Entry]:
    """The latest entry of each output. A line that a kill cut short is passed over."""
    path, records, entries = folder / NAME, TypeAdapter(Entry), {}
    for number, line in enumerate(path.read_bytes().splitlines() if path.is_file() else [], start=1):
        try:
            fields = json.loads(line)
        except ValueError:
            continue
        if isinstance(fields, dict):
            check_format(fields.pop("format", FORMAT), path)
        try:
            entry = records.validate_python(fields)
        except ValueError:
            raise UserError(f"{path}, line {number}: not a record of `stylize`") from None
        entries[entry.output] = entry
    return entries


def append_entry(folder: Path, entry: Entry) -> None:
    try:
        with (folder / NAME).open("ab+") as file:
            file.seek(max(file.tell() - 1, 0))
            gap = "" if file.read(1) in (b"", b"\n") else "\n"
            file.write(f"{gap}{json.dumps({'format': FORMAT, **asdict(entry)})}\n".encode())
    except OSError as error:
        error.filename = str(folder / NAME)  # a full disk names no file by itself
        raise
