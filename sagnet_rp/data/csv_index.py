"""A dataset listed in a CSV: path, label, domain, and optionally split and group."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from sagnet_rp.data.dataset import ROLES, Dataset, Role, Sample, canonical
from sagnet_rp.errors import UserError, first_few
from sagnet_rp.files.text import read_text

REQUIRED = ("path", "label", "domain")
OPTIONAL = ("split", "group")


def read_csv_index(file: Path) -> Dataset:
    """Paths are relative to the file. Where there is a split column, a blank cell means training."""
    if file.suffix.lower() not in (".csv", ".tsv", ".txt"):
        raise UserError(f"{file} is no folder and no CSV. To unpack an archive: sagnet-rp data download --from FILE")
    rows: dict[str, tuple[Sample, Role]] = {}
    problems, has_split = [], False
    for line, cells in _rows(file):
        try:
            sample, role = _sample(cells, file.parent)
            if rows.setdefault(sample.key, (sample, role)) != (sample, role):
                raise UserError(f"{sample.key} is listed before, with other values")
            has_split |= bool(cells["split"])
        except UserError as error:
            problems.append(f"line {line}: {error}")
    if problems or not rows:
        raise UserError(f"{file}: {first_few(problems) or 'it lists no pictures'}")

    ordered = [rows[key] for key in sorted(rows)]
    official: dict[str, dict[Role, list[Sample]]] = defaultdict(dict)
    for sample, role in ordered if has_split else ():
        official[sample.domain].setdefault(role, []).append(sample)
    return Dataset(file, [sample for sample, _ in ordered], dict(official))


def _rows(file: Path) -> Iterator[tuple[int, dict[str, str]]]:
    text = read_text(file).lstrip("\n")
    # Spreadsheets separate by comma, semicolon or tab, depending on the locale. The header shows which.
    delimiter = max(",;\t", key=text.partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        header = [name.strip().lower() for name in next(reader, [])]
        if any(header.count(name) != 1 for name in REQUIRED) or any(header.count(name) > 1 for name in OPTIONAL):
            raise UserError(f"{file}: the header must name path, label and domain, each column once; it has {header}")
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells[len(header) :]):
                raise csv.Error(f"{len(cells)} cells under {len(header)} columns; quote cells that hold {delimiter!r}")
            if any(cells):
                yield reader.line_num, defaultdict(str, zip(header, cells, strict=False))
    except csv.Error as error:
        raise UserError(f"{file}: line {reader.line_num}: {error}") from None


def _sample(cells: dict[str, str], folder: Path) -> tuple[Sample, Role]:
    if blank := [name for name in REQUIRED if not cells[name]]:
        raise UserError(f"no {blank[0]}")
    split = cells["split"].lower() or "train"
    if split not in ROLES:
        raise UserError(f"split is {cells['split']!r}; choose from train, val, test")
    relative = Path(cells["path"].replace("\\", "/"))
    if not (folder / relative).is_file():
        raise UserError(f"{folder / relative} does not exist")
    names = (canonical(name) for name in (cells["domain"], cells["label"], relative.as_posix(), cells["group"]))
    return Sample(str(folder / relative), *names), ROLES[split]
