"""Other people's figures, labelled, beside ours."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from sagnet_rp.errors import UserError
from sagnet_rp.experiments.report.table import Cell, Figures, Row
from sagnet_rp.files.text import CsvRow, column_key, read_csv
from sagnet_rp.settings.loading import SHIPPED

MEANS = ("mean", "avg", "avg.", "average")
NUMBER = r"(\d+(?:\.\d*)?|\.\d+)\s*%?"
WORDS = re.compile(r"$|(?!n/?a$)[^\W\d]", re.IGNORECASE)
"""A column of such cells alone, such as a backbone or a venue, holds no figures."""
FIGURE = re.compile(rf"{NUMBER}(?:\s*(?:±|\+/?-)\s*{NUMBER})?")


@dataclass(frozen=True)
class PublishedTable:
    """One CSV of method, note, mean and a table's columns, in per cent."""

    columns: list[str]
    cells: list[tuple[str, dict[str, Cell | None], Cell | None]]
    """Each row's method, its cells by column, and its mean."""
    notes: list[str]
    digits: int

    @classmethod
    def read(cls, path: Path) -> "PublishedTable":
        sheet = read_csv(path, ["method"], "It needs method, a column a domain, and perhaps mean and note")
        mean = next((key for key in MEANS if key in sheet.columns), "mean")
        keys = sorted(sheet.columns.keys() - {"method", "note", mean})
        keys = [key for key in keys if not all(WORDS.match(row.cells[key]) for row in sheet.rows)]
        rows = []
        for row in sheet.rows:
            rows.append(
                (row.cells["method"], {_spelling(key): _cell(path, row, key) for key in keys}, _cell(path, row, mean))
            )

        figures = [100 * cell.mean for _, cells, mean in rows for cell in (*cells.values(), mean) if cell]
        if figures and max(figures) <= 1:
            raise UserError(f"{path}: no figure is above 1; write them in per cent, as 83.2")
        digits = 1 if all(round(figure, 1) == round(figure, 2) for figure in figures) else 2
        notes = [note for note in dict.fromkeys(row.cells["note"] for row in sheet.rows) if note]
        return cls(keys, rows, notes, digits)

    def fits(self, columns: Sequence[str]) -> bool:
        """Whether it has just these columns. One with nothing but a mean fits any."""
        return not self.columns or sorted(map(_spelling, self.columns)) == sorted(map(_spelling, columns))

    def rows_for(self, table: Figures, whole: Sequence[str]) -> list[Row]:
        """Return its rows. A table of only some of the `whole` columns gets the mean of those."""
        rows = []
        for method, figures, mean in self.cells:
            cells = {column: figures.get(_spelling(column)) for column in table.columns}
            if list(whole) != table.domain_columns:
                mean = _mean_of([cells[column] for column in table.domain_columns])
            rows.append(Row(f"{method} (published)", method, cells, mean, published=True))
        return rows


class Published:
    """A user's CSV, or a shipped set of figures, which may have a table for each of several datasets."""

    def __init__(self, name: str | Path) -> None:
        shipped = {path.stem: path for path in sorted((SHIPPED / "published").iterdir())}
        self.name = name
        self.path = shipped.get(str(name), Path(name).expanduser())
        if str(name) not in shipped and not self.path.is_file():
            raise UserError(f"--published {str(name)!r} is no file; give a CSV, or choose from {', '.join(shipped)}")
        files = sorted(self.path.glob("*.csv")) if self.path.is_dir() else [self.path]
        self.tables = [PublishedTable.read(file) for file in files]

    def require_fit(self, columns_of_tables: Iterable[Sequence[str]]) -> None:
        if not any(self._fitting(columns) for columns in columns_of_tables):
            columns = "; or ".join(", ".join(table.columns) for table in self.tables)
            raise UserError(f"--published {self.name}: no table of held-out accuracy has its columns, {columns}")

    def add_to(self, tables: Sequence[Figures]) -> None:
        """Add the published rows to each table of held-out accuracy that they fit, and to the one across datasets."""
        held_out = [table for table in tables if table.metric == "accuracy" and _is_held_out(table)]
        used: dict[str | None, PublishedTable] = {}
        for table in held_out:
            whole = table.protocol["domains"]
            if not set(table.domain_columns) < set(whole) or not self._fitting(whole):
                whole = table.domain_columns
            if table.protocol["data"] and (source := self._fitting(whole)):
                _extend(table, source.rows_for(table, whole), [source])
                used[table.dataset] = source
        if not used:
            self.require_fit([])
        for table in held_out:
            sources = {name: used[name] for name in table.columns if name in used and used[name].columns}
            if not table.protocol["data"] and sources:
                _extend(table, _rows_of_means(table, sources), list(sources.values()))

    def _fitting(self, columns: Sequence[str]) -> PublishedTable | None:
        return next((table for table in self.tables if table.fits(columns)), None)


def _is_held_out(table: Figures) -> bool:
    return not table.protocol["saw_targets"] and not table.protocol["scored_on"]


def _extend(table: Figures, rows: list[Row], sources: Sequence[PublishedTable]) -> None:
    table.rows += rows
    notes = dict.fromkeys(note for source in sources for note in source.notes)
    table.notes += [f"Published, not run here: {note}" for note in notes]
    table.published_digits = max(source.digits for source in sources)


def _rows_of_means(table: Figures, by_dataset: dict[str, PublishedTable]) -> list[Row]:
    rows: dict[str, Row] = {}
    for dataset, source in by_dataset.items():
        for method, _, mean in source.cells:
            empty = Row(f"{method} (published)", method, dict.fromkeys(table.columns), None, published=True)
            rows.setdefault(method, empty).cells[dataset] = mean
    for row in rows.values():
        row.mean = _mean_of(list(row.cells.values()))
    return list(rows.values())


def _mean_of(cells: Sequence[Cell | None]) -> Cell | None:
    means = [cell.mean for cell in cells if cell]
    return Cell(fmean(means)) if len(means) == len(cells) else None


def _spelling(column: str) -> str:
    """Return what is equal for Real World, Real_World and RealWorld."""
    return re.sub(r"[\s_-]", "", column_key(column))


def _cell(path: Path, row: CsvRow, key: str) -> Cell | None:
    text = row.cells[key]
    if text.lower() in ("", "-", "\N{EN DASH}", "\N{EM DASH}", "n/a", "na"):
        return None
    figure = FIGURE.fullmatch(text.replace(",", "."))
    if not figure or float(figure[1]) > 100:
        raise UserError(f"{path}: line {row.line}: {text[:40]!r} under {key!r} is not a number from 0 to 100")
    return Cell(float(figure[1]) / 100, float(figure[2]) / 100 if figure[2] else None)
