"""Confusion matrices."""

import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sagnet_rp.files.figures import new_figure, plain, save_figure

MOST_COUNTED, MOST_NAMED = 16, 70  # classes
MOST_PANELS = 24
LONGEST_NAME, LONGEST_TITLE = 24, 90  # characters
LETTER = 0.085  # inches


def plot_confusions(panels: Mapping[str, np.ndarray], classes: Sequence[str], path: Path) -> None:
    save_figure(confusion_figure(panels, classes), path)


def confusion_figure(panels: Mapping[str, np.ndarray], classes: Sequence[str]) -> Figure:
    """Colour is the share of a true class, and the figure in a cell its count."""
    shown = list(panels.items())[:MOST_PANELS]
    columns = min(len(shown), 2 if len(shown) <= 4 else 3)
    rows = -(-len(shown) // columns)
    names = [_shortened(name, LONGEST_NAME) for name in classes] if len(classes) <= MOST_NAMED else []
    side = min(8.0, 1.8 + 0.26 * len(classes))
    titles = [textwrap.wrap(_shortened(title, LONGEST_TITLE), int(side / LETTER) - 4) for title, _ in shown]
    margin = 0.6 + LETTER * max(map(len, names), default=4)
    figure = new_figure((side + margin) * columns, (side + margin + 0.2 * (1 + max(map(len, titles)))) * rows)
    for position, (lines, (_, counts)) in enumerate(zip(titles, shown, strict=True), 1):
        axes = figure.add_subplot(rows, columns, position)
        axes.set_title("\n".join([*map(plain, lines), f"{counts.trace() / counts.sum():.1%}"]), fontsize=10)
        _draw(axes, counts, [plain(name) for name in names])
    if len(shown) < len(panels):
        figure.suptitle(f"The first {len(shown)} of {len(panels)} domains")
    return figure


def _draw(axes: Axes, counts: np.ndarray, names: Sequence[str]) -> None:
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    axes.set(xlabel="predicted", ylabel="true")
    if names:
        size = 9 if len(names) <= MOST_COUNTED else 6
        axes.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor", fontsize=size)
        axes.set_yticks(range(len(names)), names, fontsize=size)
    if len(counts) <= MOST_COUNTED:
        for row, column in zip(*counts.nonzero(), strict=True):
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=colour, fontsize=8)


def _shortened(text: str, most: int) -> str:
    """Both ends stay, as names often differ only at one."""
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"
