"""A picture of each domain and class."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from sagnet_rp.files.figures import new_figure, plain, save_figure

HALF = 0.48  # of a cell, which leaves a gap


def plot_contact_sheet(
    cells: Mapping[tuple[str, str], np.ndarray], domains: Sequence[str], classes: Sequence[str], path: Path
) -> None:
    figure = new_figure(1.2 + 0.9 * len(classes), 0.8 + 0.9 * len(domains))
    axes = figure.add_subplot(facecolor="0.88")
    for row, domain in enumerate(domains):
        for column, label in enumerate(classes):
            if (domain, label) in cells:
                axes.imshow(cells[domain, label], extent=(column - HALF, column + HALF, row + HALF, row - HALF))
            else:
                axes.text(column, row, "none", ha="center", va="center", color="0.35")
    axes.set(xlim=(-0.5, len(classes) - 0.5), ylim=(len(domains) - 0.5, -0.5))
    axes.xaxis.tick_top()
    slant = 30 if max(map(len, classes)) > 10 else 0
    axes.set_xticks(range(len(classes)), map(plain, classes), rotation=slant, ha="left" if slant else "center")
    axes.set_yticks(range(len(domains)), map(plain, domains))
    axes.tick_params(length=0)
    save_figure(figure, path)
