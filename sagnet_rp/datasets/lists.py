"""Files that list images: a CSV of path, label and domain, and a benchmark's official split lists."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from sagnet_rp.datasets.dataset import ROLES, Dataset, Role, Sample, group_key, plain_name, whole_number
from sagnet_rp.errors import UserError, first_few
from sagnet_rp.files.text import canonical, column_key, read_csv, read_text
from sagnet_rp.settings.data import Columns

MISSING = re.compile(r"NA|#?[Nn]/[Aa]|NaN|nan|NULL|null|<NA>")
"""What R, pandas, databases and spreadsheets write into an empty cell."""
SAME = {"label": whole_number, "domain": whole_number, "group": group_key}
"""Names with the same key are one, and take their first spelling."""
REQUIRED = ("path", "label", "domain")
Row = tuple[Sample, Role | None]
FILE_NAME = re.compile(rf"(?P<domain>.+)_(?P<role>{'|'.join(ROLES)})(_kfold)?\.txt", re.IGNORECASE)
NUMBERED = re.compile(r"(?P<path>.*[^\s,;])[\s,;]+(?P<number>\d{1,9})")
LONGEST_LINE = 4096  # as for a path on Linux


def read_csv_index(file: Path, columns: Columns) -> Dataset:
    """Paths are relative to the file. Where a split column is filled in at all, a blank cell means training."""
    dataset = from_rows(file, read_rows(file, columns))
    if not dataset.samples:
        raise UserError(f"{file}: {'none of its images has a label' if dataset.unlabelled else 'it lists no images'}")
    dataset.layout = f"{file}: {dataset.summary(f'the column {columns.domain!r}', f'the column {columns.label!r}')}"
    if counts := [f"{len(members)} of {domain}" for domain, members in dataset.unlabelled.items()]:
        dataset.warnings.append(
            f"{file}: images whose label is blank or NA, which only adaptation uses: {first_few(counts)}"
        )
    return dataset


def read_rows(file: Path, columns: Columns) -> list[Row]:
    """Each image once, in the file's order."""
    if file.suffix.lower() not in (".csv", ".tsv", ".txt"):
        raise UserError(f"{file} is no folder and no CSV. To unpack an archive: sagnet-rp data download --from FILE")
    names = {part: column_key(name) for part, name in columns}
    required = [name for part, name in names.items() if part in REQUIRED or name != part]
    advice = "Say which is which with --data.columns.path, --data.columns.label and --data.columns.domain"
    # A column that was given another part, such as `group` for the domains, no longer plays its own.
    names = {part: name for part, name in names.items() if part in REQUIRED or name != part or name not in required}
    rows: dict[str, Row] = {}
    problems, folder = [], FileFinder(file.parent)
    spelling: dict[tuple[str, str], str] = {}
    for line, cells in read_csv(file, required, advice).rows:
        try:
            own = {part: "" if MISSING.fullmatch(cells[name]) else cells[name] for part, name in names.items()}
            for part in own.keys() & SAME:
                own[part] = spelling.setdefault((part, SAME[part](own[part])), own[part])
            row = _row(defaultdict(str, own), folder)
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


class FileFinder:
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


def _row(cells: dict[str, str], folder: FileFinder) -> Row:
    if blank := [name for name in ("path", "domain") if not cells[name]]:
        raise UserError(f"no {blank[0]}, where NA counts as none")
    if cells["split"] and cells["split"].lower() not in ROLES:
        raise UserError(f"split is {cells['split'][:40]!r}; choose from train, val, test")
    relative = Path(cells["path"].replace("\\", "/"))
    names = (canonical(name) for name in (cells["domain"], cells["label"], relative.as_posix(), cells["group"]))
    return Sample(str(folder.find(relative)), *names), ROLES.get(cells["split"].lower())


class ListLine(NamedTuple):
    place: str
    path: str
    number: int | None
    sample: Sample | None


def apply_split_lists(folder: Path, dataset: Dataset) -> list[Path]:
    """Give the dataset the split in this folder's lists, and return the files that were used.

    They are named `<domain>_<train|crossval|val|test>[_kfold].txt`, with lines `domain/class/name [label]`.
    """
    by_key = {sample.key: sample for sample in dataset.samples}
    domains = {name.casefold(): name for name in dataset.domains}
    lists: dict[tuple[str, Role], list[ListLine]] = {}
    used: dict[tuple[str, Role], Path] = {}
    for file in sorted(folder.iterdir()):
        name = FILE_NAME.fullmatch(plain_name(file.name))
        if name and (domain := domains.get(name["domain"].casefold())):
            if not (entries := list(_entries(file, by_key))):
                raise UserError(f"{file} lists no images. Mend it, or ignore the lists with --data.split random")
            part = domain, ROLES[name["role"].lower()]
            lists[part], used[part] = entries, file

    if problems := [*_misplaced(lists), *_mislabelled(lists), *_in_train_and_val(lists)]:
        raise UserError(
            f"the split lists in {folder} contradict the folders: {first_few(problems)}. "
            "Mend them, or ignore them with --data.split random"
        )
    official: dict[str, dict[Role, list[Sample]]] = defaultdict(dict)
    for (domain, role), entries in lists.items():
        counts = Counter(entry.sample for entry in entries if entry.sample)
        if doubled := [sample.key for sample, count in counts.items() if count > 1]:
            dataset.warnings.append(f"{used[domain, role]} repeats {first_few(doubled)}; each is used once")
        official[domain][role] = sorted(counts, key=lambda sample: sample.key)
    for domain, roles in official.items():
        if "train" in roles and (unlisted := set(dataset.by_domain[domain]).difference(*roles.values())):
            keys = sorted(sample.key for sample in unlisted)
            dataset.warnings.append(f"{folder}: in no list, and so left out: {first_few(keys)}")
    dataset.official |= official
    return [*used.values()]


def _entries(file: Path, by_key: dict[str, Sample]) -> Iterator[ListLine]:
    for row, text in enumerate(read_text(file).split("\n"), start=1):
        if len(text) > LONGEST_LINE:
            raise UserError(f"{file}: line {row} is longer than any path")
        if text := text.lstrip("\ufeff").strip():
            path, number = (line["path"], int(line["number"])) if (line := NUMBERED.fullmatch(text)) else (text, None)
            parts = [part for part in re.split(r"[/\\]", canonical(path.strip('"'))) if part]
            tails = ("/".join(parts[start:]) for start in range(len(parts)))  # a path may be another machine's
            sample = next((by_key[tail] for tail in tails if tail in by_key), None)
            yield ListLine(f"{file.name} line {row}", path[-200:], number, sample)


def _misplaced(lists: dict[tuple[str, Role], list[ListLine]]) -> Iterator[str]:
    for (domain, _), entries in lists.items():
        for entry in entries:
            if entry.sample is None or entry.sample.domain != domain:
                yield f"{entry.place}: {entry.path} is not among the images of {domain}"


def _mislabelled(lists: dict[tuple[str, Role], list[ListLine]]) -> Iterator[str]:
    """Lists count from 0 or from 1, so all that can be asked is one number for each class."""
    numbered = [(entry, entry.sample.label) for rows in lists.values() for entry in rows if entry.sample]
    votes = Counter((label, entry.number) for entry, label in numbered if entry.number is not None)
    usual: dict[str, int] = {}
    for (label, number), _ in votes.most_common():
        usual.setdefault(label, number)
    for entry, label in numbered:
        if entry.number is not None and entry.number != usual[label]:
            yield f"{entry.place}: {entry.path} has label {entry.number}, but {label} is {usual[label]} elsewhere"


def _in_train_and_val(lists: dict[tuple[str, Role], list[ListLine]]) -> Iterator[str]:
    training = {entry.sample for (_, role), entries in lists.items() if role == "train" for entry in entries}
    for (_, role), entries in lists.items():
        for entry in entries if role == "val" else ():
            if entry.sample and entry.sample in training:
                yield f"{entry.place}: {entry.path} is in the training list too"
