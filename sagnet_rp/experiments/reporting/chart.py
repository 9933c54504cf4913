"""The report's tables as a picture."""

from collections.abc import Sequence
from pathlib import Path

from sagnet_rp.experiments.reporting.plot import Panel, Series, plot_comparison
from sagnet_rp.experiments.reporting.sheets import scores_sheet
from sagnet_rp.experiments.reporting.table import Table


def draw_chart(tables: Sequence[Table], path: Path) -> None:
    panels = []
    for table in tables:
        sheet = scores_sheet(table)
        series = [
            Series(
                row.label,
                [(cell.mean, cell.std or 0) if cell else None for cell in (*row.cells.values(), row.mean)],
                row.published,
            )
            for row in table.rows
        ]
        notes = [note for note in sheet.notes if not note.startswith(("The difference", "* ", "No difference"))]
        panels.append(Panel(table.title, sheet.header[1 : len(table.columns) + 2], series, " ".join(notes)))
    plot_comparison(panels, path)
