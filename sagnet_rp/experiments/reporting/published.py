"""Other people's figures, labelled, beside ours."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path

from sagnet_rp.errors import UserError
from sagnet_rp.experiments.reporting.table import Cell, Row, Table
from sagnet_rp.files.text import read_text
from sagnet_rp.settings.loading import SHIPPED

TEXT_COLUMNS = ("method", "note")


class Published:
    """A shipped set of figures, or a CSV of method, note, mean and a table's columns, in per cent."""

    def __init__(self, name: str) -> None:
        shipped = {path.stem: path for path in sorted((SHIPPED / "published").glob("*.csv"))}
        path = shipped.get(name, Path(name))
        if not path.is_file():
            raise UserError(f"--published {name!r} is no file; give a CSV, or choose from {', '.join(shipped)}")
        reader = csv.DictReader(io.StringIO(read_text(path)), restval="", skipinitialspace=True)
        entries = [entry for entry in reader if any(entry.values())]
        header = list(reader.fieldnames or ())
        if "method" not in header or any(None in entry for entry in entries):
            raise UserError(f"{path}: it needs a header with a `method` column, and a name for every column")
        self.name, self.columns = name, sorted(set(header) - {*TEXT_COLUMNS, "mean", ""})
        self.notes = [note for note in dict.fromkeys(entry.get("note") for entry in entries) if note]
        self.figures = [
            (entry["method"], {column: _cell(entry.get(column, ""), path) for column in (*self.columns, "mean")})
            for entry in entries
        ]

    def require_fit(self, columns_of_tables: Iterable[list[str]]) -> None:
        if not any(map(self._fits, columns_of_tables)):
            raise UserError(f"--published {self.name}: no table of accuracy has its columns, {', '.join(self.columns)}")

    def add_to(self, tables: Sequence[Table]) -> None:
        fitting = [table for table in tables if table.metric == "accuracy" and self._fits(table.columns)]
        self.require_fit(table.columns for table in fitting)
        for table in fitting:
            for method, figures in self.figures:
                cells = {column: figures.get(column) for column in table.columns}
                table.rows.append(Row(f"{method} (published)", method, cells, figures["mean"], published=True))
            table.notes += [f"Published, not run here: {note}" for note in self.notes]

    def _fits(self, columns: list[str]) -> bool:
        """A set with nothing but a mean fits any table."""
        return self.columns in (columns, [])


def _cell(text: str, path: Path) -> Cell | None:
    try:
        return Cell(float(text) / 100) if text.strip() else None
    except ValueError:
        raise UserError(f"{path}: {text!r} is not a number") from None
