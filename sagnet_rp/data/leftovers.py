"""What lies in a dataset's folders and plays no part, though its owner may expect it to."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

from sagnet_rp.data.walk import SUFFIXES, is_junk
from sagnet_rp.errors import first_few

PICTURE_NAME = re.compile("|".join(map(re.escape, SUFFIXES)).encode(), re.IGNORECASE)


def loose_pictures(folders: Collection[Path]) -> Iterator[str]:
    """`folders` lie above the classes."""
    entries = _entries(folders)
    if loose := [path for path in entries if path.suffix.lower() in SUFFIXES and path.is_file()]:
        yield f"In no class's folder, and so left out: {first_few(loose, 3)}"
    if dangling := [path for path in entries if path.is_symlink() and not path.exists()]:
        yield f"These links lead nowhere: {first_few(dangling)}"


def unused_lists(folders: Collection[Path], used: Collection[Path]) -> Iterator[str]:
    read = {path.absolute() for path in used}
    if lists := [path for path in _entries(folders) if path.absolute() not in read and _lists_pictures(path)]:
        yield (
            f"These lists of pictures are not used: {first_few(lists, 12)}. A split is read from "
            "splits/<domain>_<train|val|test>.txt, and a CSV when it is given as data.root"
        )


def _entries(folders: Collection[Path]) -> list[Path]:
    return sorted({path for folder in folders for path in folder.iterdir() if not is_junk(path.name)})


def _lists_pictures(path: Path) -> bool:
    if path.suffix.lower() not in (".txt", ".csv", ".tsv", ".lst", ".list", ".json"):
        return False
    try:
        with path.open("rb") as file:
            return bool(PICTURE_NAME.search(file.read(4096)))
    except OSError:
        return False
