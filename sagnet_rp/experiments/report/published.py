"""Other people's figures, labelled, beside ours."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean

from sagnet_rp.errors import UserError
from sagnet_rp.experiments.report.formats import Table
from sagnet_rp.experiments.report.table import Cell, Row
from sagnet_rp.files.text import CsvRow, column_key, read_csv
from sagnet_rp.settings.loading import SHIPPED

MEANS = ("mean", "avg", "avg.", "average")
NUMBER = r"(\d+(?:\.\d*)?|\.\d+)\s*%?"
WORDS = re.compile(r"$|(?!n/?a$)[^\W\d]", re.IGNORECASE)
"""A column of such cells alone, such as a backbone or a venue, holds no figures."""
FIGURE = re.compile(rf"{NUMBER}(?:\s*(?:±|\+/?-)\s*{NUMBER})?")


class Published:
    """A shipped set of figures, or a CSV of method, note, mean and a table's columns, in per cent."""

    def __init__(self, name: str | Path) -> None:
        shipped = {path.stem: path for path in sorted((SHIPPED / "published").glob("*.csv"))}
        self.name, self.path = name, shipped.get(str(name), Path(name).expanduser())
        if not self.path.is_file():
            raise UserError(f"--published {str(name)!r} is no file; give a CSV, or choose from {', '.join(shipped)}")
        sheet = read_csv(self.path, ["method"], "It needs method, a column a domain, and perhaps mean and note")
        mean = next((key for key in MEANS if key in sheet.columns), "mean")
        self.columns = sorted(sheet.columns.keys() - {"method", "note", mean})
        self.columns = [key for key in self.columns if not all(WORDS.match(row.cells[key]) for row in sheet.rows)]
        self.notes = [note for note in dict.fromkeys(row.cells["note"] for row in sheet.rows) if note]
        self.figures = [
            (row.cells["method"], {key: self._cell(row, key) for key in self.columns}, self._cell(row, mean))
            for row in sheet.rows
        ]
        cells = [cell for _, cells, mean in self.figures for cell in (*cells.values(), mean) if cell]
        if cells and max(cell.mean for cell in cells) <= 0.01:
            raise UserError(f"{self.path}: no figure is above 1; write them in per cent, as 83.2")
        self.digits = 1 if all(round(100 * cell.mean, 1) == round(100 * cell.mean, 2) for cell in cells) else 2

    def require_fit(self, columns_of_tables: Iterable[list[str]]) -> None:
        if not any(map(self._fits, columns_of_tables)):
            columns = ", ".join(self.columns)
            raise UserError(f"--published {self.name}: no table of held-out accuracy has its columns, {columns}")

    def add_to(self, tables: Sequence[Table]) -> None:
        """A table of some of the domains gets the published figures of those, and their mean."""
        fitting = []
        for table in tables:
            protocol = table.protocol
            if (
                table.metric == "accuracy"
                and protocol["data"]
                and not protocol["saw_targets"]
                and not protocol["scored_on"]
            ):
                whole = protocol["domains"] if set(table.columns) < set(protocol["domains"]) else table.columns
                fitting += [(table, columns) for columns in (table.columns, whole) if self._fits(columns)][-1:]
        self.require_fit(whole for _, whole in fitting)
        for table, whole in fitting:
            for method, figures, mean in self.figures:
                cells = {column: figures.get(column_key(column)) for column in table.columns}
                if whole != table.columns:
                    means = [cell.mean for cell in cells.values() if cell]
                    mean = Cell(fmean(means)) if len(means) == len(cells) else None
                table.rows.append(Row(f"{method} (published)", method, cells, mean, published=True))
            table.notes += [f"Published, not run here: {note}" for note in self.notes]
            table.published_digits = self.digits

    def _fits(self, columns: list[str]) -> bool:
        """A set with nothing but a mean fits any table."""
        return self.columns in (sorted(map(column_key, columns)), [])

    def _cell(self, row: CsvRow, key: str) -> Cell | None:
        text = row.cells[key]
        if text.lower() in ("", "-", "\N{EN DASH}", "\N{EM DASH}", "n/a", "na"):
            return None
        figure = FIGURE.fullmatch(text.replace(",", "."))
        if not figure or float(figure[1]) > 100:
            raise UserError(f"{self.path}: line {row.line}: {text[:40]!r} under {key!r} is not a number from 0 to 100")
        return Cell(float(figure[1]) / 100, float(figure[2]) / 100 if figure[2] else None)
