"""`manifest.jsonl`: which content and styles made each picture of a folder job, one JSON object a line."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from sagnet_rp.errors import UserError

FORMAT = 1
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
    path, entries = folder / NAME, {}
    for number, line in enumerate(path.read_bytes().splitlines() if path.is_file() else [], start=1):
        try:
            fields = json.loads(line)
        except ValueError:
            continue
        version = fields.pop("format", None) if isinstance(fields, dict) else None
        if version not in (None, FORMAT):
            raise UserError(f"{path} has format {version}, and this release reads format {FORMAT}: upgrade sagnet-rp")
        try:
            entries[fields["output"]] = Entry(**fields)
        except (TypeError, KeyError):
            raise UserError(f"{path}, line {number}: not a record of `stylize`") from None
    return entries


def append_entry(folder: Path, entry: Entry) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / NAME).open("ab+") as file:
        file.seek(max(file.tell() - 1, 0))
        gap = "" if file.read(1) in (b"", b"\n") else "\n"
        file.write(f"{gap}{json.dumps({'format': FORMAT, **asdict(entry)})}\n".encode())
