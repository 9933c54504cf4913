"""A dataset listed in a CSV: path, label, domain, and optionally split and group."""

import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from sagnet_rp.data.csv_table import column_key, read_csv
from sagnet_rp.data.dataset import ROLES, Dataset, Role, Sample, canonical
from sagnet_rp.errors import UserError, first_few
from sagnet_rp.settings.data import Columns

REQUIRED = ("path", "label", "domain")
Row = tuple[Sample, Role | None]


def read_csv_index(file: Path, columns: Columns) -> Dataset:
    """Paths are relative to the file. Where a split column is filled in at all, a blank cell means training."""
    dataset = from_rows(file, read_rows(file, columns))
    if not dataset.samples:
        raise UserError(
            f"{file}: {'none of its pictures has a label' if dataset.unlabelled else 'it lists no pictures'}"
        )
    dataset.layout = f"{file}: {dataset.summary(f'the column {columns.domain!r}', f'the column {columns.label!r}')}"
    if counts := [f"{len(members)} of {domain}" for domain, members in dataset.unlabelled.items()]:
        dataset.warnings.append(f"{file}: pictures without a label, which only adaptation uses: {first_few(counts)}")
    return dataset


def read_rows(file: Path, columns: Columns) -> list[Row]:
    """Each picture once, in the file's order."""
    if file.suffix.lower() not in (".csv", ".tsv", ".txt"):
        raise UserError(f"{file} is no folder and no CSV. To unpack an archive: sagnet-rp data download --from FILE")
    names = {part: column_key(name) for part, name in columns}
    required = [name for part, name in names.items() if part in REQUIRED or name != part]
    advice = "Say which is which with --data.columns.path, --data.columns.label and --data.columns.domain"
    # A column that was given another part, such as `group` for the domains, no longer plays its own.
    names = {part: name for part, name in names.items() if part in REQUIRED or name != part or name not in required}
    rows: dict[str, Row] = {}
    problems, folder = [], _Folder(file.parent)
    for line, cells in read_csv(file, required, advice).rows:
        try:
            row = _row(defaultdict(str, {part: cells[name] for part, name in names.items()}), folder)
            first = rows.setdefault(row[0].key, row)
            if (first[0], first[1] or "train") != (row[0], row[1] or "train"):
                raise UserError(f"{row[0].key} is listed before, with other values")
        except UserError as error:
            problems.append(f"line {line}: {error}")
    if problems:
        raise UserError(f"{file}: {first_few(problems)}")
    return [*rows.values()]


def from_rows(file: Path, rows: Iterable[Row]) -> Dataset:
    samples, unlabelled, has_split = [], defaultdict(list), False
    official: dict[str, dict[Role, list[Sample]]] = defaultdict(dict)
    for sample, role in sorted(rows, key=lambda row: row[0].key):
        if sample.label:
            samples.append(sample)
            official[sample.domain].setdefault(role or "train", []).append(sample)
            has_split |= role is not None
        else:
            unlabelled[sample.domain].append(sample)
    return Dataset(file, samples, dict(official) if has_split else {}, dict(sorted(unlabelled.items())))


class _Folder:
    """Finds a file whether its accents are stored composed, as a spreadsheet writes them, or decomposed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.spellings: dict[Path, dict[str, str]] = {}

    def find(self, relative: Path) -> Path:
        path = self.path / relative
        try:
            if path.is_file() or (path := self._respelled(relative)).is_file():
                return path
        except (OSError, ValueError):  # no name that a file could have
            pass
        raise UserError(f"{str(self.path / relative)[-300:]} does not exist")

    def _respelled(self, relative: Path) -> Path:
        path = self.path
        for part in relative.parts:
            if not part.isascii():
                if path not in self.spellings:
                    self.spellings[path] = {canonical(entry.name): entry.name for entry in os.scandir(path)}
                part = self.spellings[path].get(canonical(part), part)
            path /= part
        return path


def _row(cells: dict[str, str], folder: _Folder) -> Row:
    if blank := [name for name in ("path", "domain") if not cells[name]]:
        raise UserError(f"no {blank[0]}")
    if cells["split"] and cells["split"].lower() not in ROLES:
        raise UserError(f"split is {cells['split'][:40]!r}; choose from train, val, test")
    relative = Path(cells["path"].replace("\\", "/"))
    names = (canonical(name) for name in (cells["domain"], cells["label"], relative.as_posix(), cells["group"]))
    return Sample(str(folder.find(relative)), *names), ROLES.get(cells["split"].lower())
