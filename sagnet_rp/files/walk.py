"""Finding the images below a folder."""

import mimetypes
import os
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from sagnet_rp.errors import first_few
from sagnet_rp.files.dicom import DICOM_SUFFIXES, is_dicom
from sagnet_rp.files.formats import RECORD
from sagnet_rp.files.masks import FOLDER_NAME, look_like_masks, masks_among
from sagnet_rp.files.progress import notice

WRITTEN = frozenset(
    {".avif", ".bmp", ".gif", ".jfif", ".jpe", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)
SUFFIXES = WRITTEN | {".heic", ".heif", ".hif", ".j2k", ".jp2", ".mpo", ".pbm", ".pnm", ".tga", *DICOM_SUFFIXES}
"""Those that are read."""
UNREAD = {".jxl", ".psd", ".svg", ".exr", ".hdr", ".nii", ".svs", ".ndpi", ".czi", ".nd2", ".fits"}
UNREAD |= {".dng", ".raw", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2"}
IMAGE_START = re.compile(rb"\xff\xd8\xff|\x89PNG|II\*\0|MM\0\*|GIF8|RIFF.{4}WEBP|.{4}ftyp(hei|mif|avif)", re.S)
JUNK = {"__macosx", "__pycache__", "lost+found", "system volume information", "$recycle.bin"}
JUNK |= {"#recycle", "#snapshot", "~snapshot", "@eadir", "@recycle", "@recently-snapshot", "@__thumb", "@tmp"}


class Listing(NamedTuple):
    """What one folder holds. Each list is sorted."""

    folders: list[Path]
    images: list[Path]
    masks: list[Path]
    """Files and whole folders."""
    others: list[Path]


def is_junk(name: str) -> bool:
    """Whether a file or folder is one that operating systems, file servers and archivers leave behind."""
    return name.startswith(".") or name.lower() in JUNK


def real_path(path: Path) -> Path:
    return Path(os.path.realpath(path))


def leads_up(folder: Path) -> bool:
    """Whether this is a link to a folder that holds it, such as `up -> ..`."""
    if not folder.is_symlink():
        return False
    target, written = real_path(folder), Path(os.path.normpath(folder.absolute()))
    return any(real_path(above).is_relative_to(target) for above in (folder.parent, *written.parents))


def subfolders(folder: Path) -> list[Path]:
    """Return the folders in `folder`, sorted, without junk, masks and links that lead up."""
    return _folders(folder, _entries(folder)[0])[0]


def find_images(folder: Path) -> list[Path]:
    """Return all images below `folder`, sorted, and tell the user of the files that are left out."""
    for warning in passed_over(folder):
        notice(warning)
    return sorted((path for _, paths in walk(folder) for path in paths), key=lambda path: path.parts)


def unread_images(folder: Path) -> list[Path]:
    """Return the files below `folder` that look like images, and have none of the suffixes that are read."""
    return sorted(path for _, listing in _listings(folder) for path in listing.others if _is_other_image(path))


def find_masks(folder: Path) -> list[Path]:
    """Return the files and folders of masks below `folder`."""
    return [path for _, listing in _listings(folder) for path in listing.masks]


def passed_over(folder: Path) -> list[str]:
    """Return warnings about the masks below `folder`, and about its images in other formats."""
    warnings = []
    if others := unread_images(folder):
        warnings.append(
            f"Images in other formats are left out, {len(others)} in all: {first_few(others, 3)}. "
            "Convert them to PNG or JPEG, or give them their suffix"
        )
    if masks := find_masks(folder):
        warnings.append(f"These are masks, and so are left out: {first_few(masks, 3)}")
    return warnings


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES or is_dicom(path)


def _is_other_image(path: Path) -> bool:
    if path.suffix.lower() in UNREAD:
        return True
    if kind := mimetypes.guess_type(path.name)[0]:
        return kind.startswith("image/")
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return bool(IMAGE_START.match(file.read(16)))
    return False


def walk(folder: Path) -> Iterator[tuple[Path, list[Path]]]:
    """Yield each folder from here down, with its images."""
    return ((below, listing.images) for below, listing in _listings(folder))


def _listings(folder: Path) -> Iterator[tuple[Path, Listing]]:
    """Yield each folder from here down, with its contents. Links are followed, but never up, nor to a folder twice."""
    waiting, seen = deque([folder]), set()
    while waiting:
        folder = waiting.popleft()
        if (real := real_path(folder)) in seen:
            continue
        seen.add(real)
        listing = _listing(folder)
        yield folder, listing
        # Links go last, so that a folder keeps its own name.
        waiting.extendleft(path for path in listing.folders if not path.is_symlink())
        waiting.extend(path for path in listing.folders if path.is_symlink())


def _listing(folder: Path) -> Listing:
    folder_names, file_names = _entries(folder)
    folders, mask_folders = _folders(folder, folder_names)
    images: list[Path] = []
    others: list[Path] = []
    for name in file_names:
        path = folder / name
        (images if is_image(path) else others).append(path)
    masks = masks_among(images)
    return Listing(folders, [path for path in images if path not in masks], [*mask_folders, *sorted(masks)], others)


def _entries(folder: Path) -> tuple[list[str], list[str]]:
    """Return the sorted names of the folders and of the files in `folder`, without junk."""
    folders: list[str] = []
    files: list[str] = []
    for entry in list(os.scandir(folder)):
        if not is_junk(entry.name):
            is_folder = Path(entry).is_dir() if entry.is_symlink() else entry.is_dir()  # it raises on a link to itself
            (folders if is_folder else files).append(entry.name)
    return sorted(folders), sorted(files)


def _folders(parent: Path, names: list[str]) -> tuple[list[Path], list[Path]]:
    """Return the folders that may hold data, and those that hold masks. A run's figures are no data."""
    folders: list[Path] = []
    masks: list[Path] = []
    for name in names:
        path = parent / name
        if not leads_up(path) and not os.path.exists(path / RECORD):  # noqa: PTH110 (pathlib raises without permission)
            (masks if _holds_masks(path) else folders).append(path)
    return folders, masks


def _holds_masks(folder: Path) -> bool:
    if not FOLDER_NAME.fullmatch(folder.name):
        return False
    first_images = next((images for _, images in walk(folder) if images), [])
    return look_like_masks(first_images)
