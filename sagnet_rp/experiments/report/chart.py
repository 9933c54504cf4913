"""Tables as a chart of means and their spreads."""

from collections.abc import Sequence
from pathlib import Path
from textwrap import fill

from matplotlib.axes import Axes
from matplotlib.container import ErrorbarContainer

from sagnet_rp.experiments.report.sheets import headings_of, notes_on_scores
from sagnet_rp.experiments.report.table import Figures, Row
from sagnet_rp.files.figures import new_figure, plain, save_figure

MARKERS = "osD^v"


def draw_chart(tables: Sequence[Figures], path: Path) -> None:
    """Write a panel for each table."""
    width = max(9.0, 3.9 + 0.9 * max(len(table.columns) for table in tables))
    figure = new_figure(width, 4.6 * len(tables))
    for axes, table in zip(figure.subplots(len(tables), squeeze=False)[:, 0], tables, strict=True):
        headings = headings_of(table)
        handles = [_draw_row(axes, table, row, number) for number, row in enumerate(table.rows)]
        for place in range(0, len(headings), 2):
            axes.axvspan(place - 0.5, place + 0.5, color="0.95", zorder=0)
        axes.set_xticks(range(len(headings)), [plain(name).replace(" → ", "\n→ ") for name in headings])
        axes.set(xlim=(-0.5, len(headings) - 0.5), ylabel="%")
        axes.set_title(plain(fill(table.title, 80)), fontsize=10)
        axes.set_xlabel(plain(fill(" ".join(notes_on_scores(table)), 110)), fontsize=8)
        axes.grid(axis="y", color="0.88")
        labels = [" " + plain(fill(row.label, 36)) for row in table.rows]
        axes.legend(handles, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9)
    save_figure(figure, path)


def _draw_row(axes: Axes, table: Figures, row: Row, number: int) -> ErrorbarContainer:
    offset = 0.7 * ((number + 0.5) / len(table.rows) - 0.5)
    places, means, spreads = [], [], []
    for place, cell in enumerate([*row.cells.values(), row.mean]):
        if cell:
            places.append(place + offset)
            means.append(100 * cell.mean)
            spreads.append(100 * (table.spread(cell) or 0))
    face = "white" if row.published else None
    return axes.errorbar(places, means, spreads, fmt=MARKERS[number % len(MARKERS)], mfc=face)
