"""From a row of a CSV to the image that it names: by a path, by a bare id, or by a template over its columns."""

import os
import string
from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path

from sagnet_rp.datasets.dataset import whole_number
from sagnet_rp.errors import UserError, first_few
from sagnet_rp.files.text import canonical, column_key
from sagnet_rp.files.walk import walk

PATH_COLUMNS = [
    *("path", "filepath", "file_path", "image_path", "img_path", "filename", "file_name", "img_filename", "file"),
    *("image", "image_name", "image_id", "img", "id_code", "id"),
]
"""What a CSV usually calls its column of images, the most telling first."""


def path_column(columns: Collection[str]) -> str | None:
    """Return the column that names a CSV's images, where the user has named none."""
    return next((name for name in PATH_COLUMNS if name in columns), None)


def columns_in(template: str) -> list[str]:
    """Return the columns that `data.columns.path` uses: itself, or the fields of a template such as `{id}.png`."""
    try:
        fields = [field for _, field, _, _ in string.Formatter().parse(template) if field is not None]
    except ValueError as error:
        raise UserError(f"data.columns.path: {template!r} is no template: {error}") from None
    return [column_key(name) for name in fields or [template]]


def path_in(cells: Mapping[str, str], template: str) -> str:
    """Return what a row says of its image. A field such as `{patient:03}` pads a number with zeros."""
    if "{" not in template:
        return cells[column_key(template)]
    text = ""
    for literal, field, padding, _ in string.Formatter().parse(template):
        cell = "" if field is None else cells[column_key(field)]
        try:
            text += literal + (format(int(whole_number(cell)), padding) if padding else cell)
        except ValueError:
            raise UserError(f"{{{field}:{padding}}} does not fit the cell {cell[:40]!r}") from None
    return text


class FileFinder:
    """Finds the files that a CSV in `folder` names."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.spellings: dict[Path, dict[str, str]] = {}

    def find(self, name: str) -> tuple[Path, str]:
        """Return the file, and its key in a dataset. The name may lack its suffix and the folders before it."""
        relative = Path(name.replace("\\", "/"))
        if path := self.at(relative):
            return path, canonical(relative.as_posix())
        found = [] if relative.is_absolute() else self._ending_in(relative)
        if len(found) > 1:
            raise UserError(
                f"{name[-300:]} could be {first_few(found, 3)}. Say which with a template, such as "
                "--data.columns.path 'train/{id}.png'"
            )
        if not found:
            raise UserError(f"{str(self.folder / relative)[-300:]} does not exist")
        return found[0], canonical(found[0].relative_to(self.folder).as_posix())

    def at(self, relative: Path) -> Path | None:
        """Return the file at this very path, whether its accents are stored composed or decomposed."""
        path = self.folder / relative
        try:
            if path.is_file() or (path := self._respelled(relative)).is_file():
                return path
        except (OSError, ValueError):  # no name that a file could have
            pass
        return None

    def _ending_in(self, relative: Path) -> list[Path]:
        folders = tuple(map(canonical, relative.parts[:-1]))
        name = canonical(relative.name)
        found = self._by_name.get(name) or self._by_name.get(whole_number(name), [])
        return [path for path in found if not folders or path.parts[-1 - len(folders) : -1] == folders]

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        """The images below the folder, under their names with and without the suffix."""
        images = defaultdict(list)
        for _, paths in walk(self.folder):
            for path in paths:
                for name in {path.name, path.stem}:
                    images[canonical(name)].append(path)
        return images

    def _respelled(self, relative: Path) -> Path:
        path = self.folder
        for part in relative.parts:
            if not part.isascii():
                if path not in self.spellings:
                    self.spellings[path] = {canonical(entry.name): entry.name for entry in os.scandir(path)}
                part = self.spellings[path].get(canonical(part), part)
            path /= part
        return path
