"""Confusion matrices."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from sagnet_rp.files.figures import new_figure, plain, save_figure

MOST_COUNTED, MOST_NAMED = 16, 70  # classes


def plot_confusions(panels: Mapping[str, np.ndarray], classes: Sequence[str], path: Path) -> None:
    """Colour is the share of a true class, and the figure in a cell its count."""
    columns = min(len(panels), 2 if len(panels) <= 4 else 3)
    rows = -(-len(panels) // columns)
    side = min(9.0, 2.4 + 0.28 * len(classes))
    figure = new_figure(side * columns, side * rows)
    for position, (title, counts) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(rows, columns, position)
        shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        axes.set(title=f"{plain(title)}: {counts.trace() / counts.sum():.1%}", xlabel="predicted", ylabel="true")
        if len(classes) <= MOST_NAMED:
            names, size = [plain(name) for name in classes], 9 if len(classes) <= MOST_COUNTED else 6
            axes.set_xticks(range(len(classes)), names, rotation=45, ha="right", rotation_mode="anchor", fontsize=size)
            axes.set_yticks(range(len(classes)), names, fontsize=size)
        if len(classes) <= MOST_COUNTED:
            for row, column in zip(*counts.nonzero(), strict=True):
                colour = "white" if shares[row, column] > 0.5 else "black"
                axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=colour, fontsize=8)
    save_figure(figure, path)
