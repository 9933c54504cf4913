"""Finding the images below a folder."""

import mimetypes
import os
import re
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from sagnet_rp.errors import first_few
from sagnet_rp.files.formats import RECORD
from sagnet_rp.files.progress import notice

WRITTEN = frozenset(
    {".avif", ".bmp", ".gif", ".jfif", ".jpe", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)
SUFFIXES = WRITTEN | {".heic", ".heif", ".hif", ".j2k", ".jp2", ".mpo", ".pbm", ".pnm", ".tga"}
"""Those that are read."""
UNREAD = {".jxl", ".psd", ".svg", ".exr", ".hdr", ".dcm", ".dicom", ".nii", ".svs", ".ndpi", ".czi", ".nd2", ".fits"}
UNREAD |= {".dng", ".raw", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2"}
IMAGE_START = re.compile(
    rb"\xff\xd8\xff|\x89PNG|II\*\0|MM\0\*|GIF8|RIFF.{4}WEBP|.{4}ftyp(hei|mif|avif)|.{128}DICM", re.S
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
    return _listing(folder, lambda _: False)[0]


def find_images(folder: Path) -> list[Path]:
    """All images below `folder`, sorted. It tells of those that cannot be used."""
    for warning in passed_over(folder):
        notice(warning)
    return sorted((path for _, paths in walk(folder) for path in paths), key=lambda path: path.parts)


def passed_over(folder: Path) -> list[str]:
    """A warning, if files below `folder` look like images and have none of our suffixes."""
    others = sorted(path for _, paths in walk(folder, _is_other_image) for path in paths)
    advice = "Convert them to PNG or JPEG, or give them their suffix"
    return (
        [f"Images in other formats are left out, {len(others)} in all: {first_few(others, 3)}. {advice}"]
        if others
        else []
    )


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def _is_other_image(path: Path) -> bool:
    if is_image(path):
        return False
    if path.suffix.lower() in UNREAD:
        return True
    if kind := mimetypes.guess_type(path.name)[0]:
        return kind.startswith("image/")
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return bool(IMAGE_START.match(file.read(132)))
    return False


def walk(folder: Path, wanted: Callable[[Path], bool] = is_image) -> Iterator[tuple[Path, list[Path]]]:
    """Each folder from here down, with its images. Links are followed, but never up, nor to a folder already seen."""
    waiting, seen = deque([folder]), set()
    while waiting:
        folder = waiting.popleft()
        if (real := real_path(folder)) in seen:
            continue
        seen.add(real)
        inner, images = _listing(folder, wanted)
        yield folder, images
        waiting.extendleft(path for path in inner if not path.is_symlink())
        waiting.extend(path for path in inner if path.is_symlink())  # last, so that a folder keeps its own name


def _listing(folder: Path, wanted: Callable[[Path], bool]) -> tuple[list[Path], list[Path]]:
    folders, images = [], []
    for entry in list(os.scandir(folder)):
        if is_junk(entry.name):
            continue
        path = folder / entry.name
        if path.is_dir() if entry.is_symlink() else entry.is_dir():  # an entry raises on a link to itself
            if not leads_up(path) and not os.path.exists(path / RECORD):  # noqa: PTH110 (a run's figures are no data)
                folders.append(path)
        elif wanted(path):
            images.append(path)
    return sorted(folders), images
