"""A dataset listed in a CSV: path, label, domain, and optionally split and group."""

from collections import defaultdict
from pathlib import Path

from sagnet_rp.data.csv_table import read_csv
from sagnet_rp.data.dataset import ROLES, Dataset, Role, Sample, canonical
from sagnet_rp.errors import UserError, first_few

REQUIRED = ("path", "label", "domain")
OPTIONAL = ("split", "group")


def read_csv_index(file: Path) -> Dataset:
    """Paths are relative to the file. Where there is a split column, a blank cell means training."""
    if file.suffix.lower() not in (".csv", ".tsv", ".txt"):
        raise UserError(f"{file} is no folder and no CSV. To unpack an archive: sagnet-rp data download --from FILE")
    rows: dict[str, tuple[Sample, Role]] = {}
    problems, has_split = [], False
    for line, cells in read_csv(file, REQUIRED).rows:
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
