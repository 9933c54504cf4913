"""Which content and styles make each image of a folder job: its plan, and its record in `manifest.jsonl`."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from sagnet_rp.errors import UserError
from sagnet_rp.files.formats import FORMAT, check_format
from sagnet_rp.files.walk import WRITTEN, find_images

Named = dict[Path, Path]
"""Input files, under the relative names that they give to their outputs."""
NAME = "manifest.jsonl"
SEPARATOR = "_stylized_"


@dataclass(frozen=True)
class Task:
    content: Path
    styles: tuple[Path, ...]
    output: Path
    """Relative to the job's folder."""


def gather(given: Sequence[Path], earlier_outputs: Collection[Path] = ()) -> Named:
    """The images in some files and folders. Each of several inputs keeps its path below their common parent."""
    for path in given:
        path.stat()  # a missing one is a mistake in the command, not a bad file to pass over
    places = [Path(os.path.abspath(path)) for path in given]  # noqa: PTH100 - a link keeps its own name
    root = Path(os.path.commonpath([place if place.is_dir() else place.parent for place in places]))
    named: Named = {}
    for path, place in zip(given, places, strict=True):
        found = [file for file in find_images(path) if _real(file) not in earlier_outputs] if path.is_dir() else [path]
        if not found:
            raise UserError(f"{path} holds no images")
        named |= {_writable(place.relative_to(root) / file.relative_to(path)): file for file in found}
    return named


def _real(file: Path) -> Path:
    return file.parent.resolve() / file.name


def _writable(name: Path) -> Path:
    return name if name.suffix.lower() in WRITTEN else name.with_name(f"{name.name}.png")


def blended(contents: Named, styles: Named) -> list[Task]:
    """Each content once, in all the styles together."""
    return [Task(content, tuple(styles.values()), name) for name, content in contents.items()]


def all_pairs(contents: Named, styles: Named) -> list[Task]:
    """A copy of the contents' tree for each style, in a folder named after it."""
    stems = Counter(name.with_suffix("") for name in styles)
    folders = {name: name if stems[name.with_suffix("")] > 1 else name.with_suffix("") for name in styles}
    return [
        Task(content, (style,), folders[style_name] / name)
        for style_name, style in styles.items()
        for name, content in contents.items()
    ]


def random_pairs(contents: Named, styles: Named, seed: int, readable: Callable[[Path], bool]) -> list[Task]:
    """Each content once, in a style drawn from the seed and its own name, so that other contents do not matter."""
    pool, tasks = list(styles.values()), []
    for name, content in contents.items():
        first = int.from_bytes(hashlib.sha256(os.fsencode(f"{seed}/{name.as_posix()}")).digest())
        candidates = (pool[(first + offset) % len(pool)] for offset in range(len(pool)))
        if style := next(filter(readable, candidates), None):
            tasks.append(Task(content, (style,), name))
    return sorted(tasks, key=lambda task: task.styles)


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


@dataclass(frozen=True)
class Triple:
    stylized: Path
    content: Path
    style: Path


def find_triples(stylized: Path, content: Path | None, style: Path | None) -> list[Triple]:
    """From the manifest of a `stylize` job, unless the contents and the styles are given."""
    if content is None and style is None:
        return _from_manifest(stylized)
    if content is None or style is None:
        raise UserError("give both --content and --style, or neither for a folder that `stylize` made")
    outputs, contents, styles = (list(gather([path]).values()) for path in (stylized, content, style))
    if named := _from_names(outputs, contents, styles):
        return named
    for folder, paths in ((content, contents), (style, styles)):
        if len(paths) not in (1, len(outputs)):
            raise UserError(
                f"{stylized} has {len(outputs)} images and {folder} has {len(paths)}. "
                f"Pairing needs equal counts, a single image, or names like CONTENT{SEPARATOR}STYLE"
            )
    return [Triple(path, contents[i % len(contents)], styles[i % len(styles)]) for i, path in enumerate(outputs)]


def _from_manifest(folder: Path) -> list[Triple]:
    folder.stat()
    entries = [entry for entry in read_manifest(folder).values() if (folder / entry.output).exists()]
    if not entries:
        raise UserError(f"{folder} has no {NAME} with images in it: say what made them with --content and --style")
    if blend := next((entry for entry in entries if len(entry.styles) > 1), None):
        raise UserError(f"{folder / blend.output} blends styles: pick the one to score with --content and --style")
    return [Triple(folder / entry.output, Path(entry.content), Path(entry.styles[0])) for entry in entries]


def _from_names(outputs: Sequence[Path], contents: Sequence[Path], styles: Sequence[Path]) -> list[Triple]:
    """The triples, if every output's name says without doubt what made it."""
    by_content, by_style = ({path.stem: path for path in paths} for paths in (contents, styles))
    names = [path.stem.partition(SEPARATOR)[::2] for path in outputs]
    unique = len(by_content) == len(contents) and len(by_style) == len(styles)
    if not unique or not all(content in by_content and style in by_style for content, style in names):
        return []
    return [Triple(path, by_content[c], by_style[s]) for path, (c, s) in zip(outputs, names, strict=True)]
