"""Methods side by side, domain by domain."""

from collections.abc import Sequence
from pathlib import Path
from textwrap import fill
from typing import NamedTuple

from sagnet_rp.files.figures import new_figure, plain, save_figure

MARKERS = "osD^v"


class Series(NamedTuple):
    label: str
    points: Sequence[tuple[float, float] | None]
    """Mean and spread as fractions, or None where missing."""
    hollow: bool


class Panel(NamedTuple):
    title: str
    columns: Sequence[str]
    series: Sequence[Series]
    note: str


def plot_comparison(panels: Sequence[Panel], path: Path) -> None:
    figure = new_figure(max(9.0, 3 + 0.9 * max(len(panel.columns) for panel in panels)), 4.6 * len(panels))
    for axes, panel in zip(figure.subplots(len(panels), squeeze=False)[:, 0], panels, strict=True):
        handles = []
        for number, series in enumerate(panel.series):
            offset = 0.7 * ((number + 0.5) / len(panel.series) - 0.5)
            found = [(place + offset, *point) for place, point in enumerate(series.points) if point]
            places, means, spreads = ([entry[n] * scale for entry in found] for n, scale in enumerate((1, 100, 100)))
            face = "white" if series.hollow else None
            handles.append(axes.errorbar(places, means, spreads, fmt=MARKERS[number % len(MARKERS)], mfc=face))
        for place in range(0, len(panel.columns), 2):
            axes.axvspan(place - 0.5, place + 0.5, color="0.95", zorder=0)
        axes.set_xticks(range(len(panel.columns)), [plain(name).replace(" → ", "\n→ ") for name in panel.columns])
        axes.set(xlim=(-0.5, len(panel.columns) - 0.5), ylabel="%")
        axes.set_title(plain(fill(panel.title, 80)), fontsize=10)
        axes.set_xlabel(plain(fill(panel.note, 110)), fontsize=8)
        axes.grid(axis="y", color="0.88")
        labels = [" " + plain(fill(series.label, 36)) for series in panel.series]
        axes.legend(handles, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9)
    save_figure(figure, path)
