"""Finding the images below a folder."""

import os
from collections import deque
from collections.abc import Container, Iterator
from pathlib import Path

SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".jfif", ".jpe", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)


def is_junk(name: str) -> bool:
    """Whether a file or folder is one that operating systems and archivers leave behind."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "__pycache__")


def real_path(path: Path) -> Path:
    return Path(os.path.realpath(path))


def leads_up(folder: Path) -> bool:
    """Whether this is a link to a folder that holds it, such as `up -> ..`."""
    if not folder.is_symlink():
        return False
    target, written = real_path(folder), Path(os.path.normpath(folder.absolute()))
    return any(real_path(above).is_relative_to(target) for above in (folder.parent, *written.parents))


def subfolders(folder: Path) -> list[Path]:
    """Sorted, without junk and without links that lead up."""
    return _listing(folder, ())[0]


def find_images(folder: Path, suffixes: Container[str] = SUFFIXES) -> list[Path]:
    """All images below `folder`, sorted."""
    return sorted((path for _, paths in walk(folder, suffixes) for path in paths), key=lambda path: path.parts)


def walk(folder: Path, suffixes: Container[str] = SUFFIXES) -> Iterator[tuple[Path, list[Path]]]:
    """Each folder from here down, with its images. Links are followed, but never up, nor to a folder already seen."""
    waiting, seen = deque([folder]), set()
    while waiting:
        folder = waiting.popleft()
        if (real := real_path(folder)) in seen:
            continue
        seen.add(real)
        inner, images = _listing(folder, suffixes)
        yield folder, images
        waiting.extendleft(path for path in inner if not path.is_symlink())
        waiting.extend(path for path in inner if path.is_symlink())  # last, so that a folder keeps its own name


def _listing(folder: Path, suffixes: Container[str]) -> tuple[list[Path], list[Path]]:
    folders, images = [], []
    for entry in list(os.scandir(folder)):
        if is_junk(entry.name):
            continue
        path = folder / entry.name
        if path.is_dir() if entry.is_symlink() else entry.is_dir():  # an entry raises on a link to itself
            if not leads_up(path):
                folders.append(path)
        elif path.suffix.lower() in suffixes:
            images.append(path)
    return sorted(folders), images
