"""The plot of Geirhos et al. 2019: a row for each shape category, and a marker for each observer."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import cycle
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from sagnet_rp.files.figures import new_figure, plain

COLOURS = ("#4c78a8", "#f58518", "#54a24b", "#b279a2", "#72b7b2", "#9d755d", "#eeca3b", "#555555")
MARKERS = "os^vP<X"
PEOPLE = ("#b2182b", "D")


class Series(NamedTuple):
    label: str
    pooled: float | None
    categories: Mapping[str, float | None]


def plot_shape_bias(models: Sequence[Series], people: Series | None = None) -> Figure:
    """Shape is to the left, as in the study. Rows are ordered by the people's bias, or else by the models' mean."""
    styled = list(zip(models, zip(cycle(COLOURS), cycle(MARKERS)), strict=False))
    styled = [(people, PEOPLE), *styled] if people else styled

    def mean_bias(category: str) -> float:
        shares = (series.categories.get(category) for series in ([people] if people else models))
        return float(np.mean([share for share in shares if share is not None] or [-1]))

    rows = sorted(sorted({name for series, _ in styled for name in series.categories}), key=mean_bias)
    figure = new_figure(7.5, 1.3 + 0.28 * len(rows) + 0.22 * len(styled))
    axes = figure.subplots()
    handles, labels = [], []
    for series, (colour, marker) in styled:
        shares = np.array([series.categories.get(name) for name in rows], dtype=float)
        handles += axes.plot(100 * shares, range(len(rows)), marker, color=colour, alpha=0.85, clip_on=False)
        pooled = "no decision for either cue"
        if series.pooled is not None:
            axes.axvline(100 * series.pooled, color=colour, linewidth=1.2)
            pooled = f"{100 * series.pooled:.1f}%"
        labels.append(plain(f"{series.label if len(series.label) < 75 else '...' + series.label[-72:]}: {pooled}"))

    axes.set(xlim=(100, 0), ylim=(-0.6, len(rows) - 0.4), ylabel="Shape category")
    axes.set_xlabel("Decisions for shape, % (lines: pooled over images)")
    axes.set_yticks(range(len(rows)), map(plain, rows))
    axes.secondary_xaxis("top", functions=(partial(np.subtract, 100),) * 2).set_xlabel("Decisions for texture, %")
    axes.grid(axis="y", linestyle=":")
    figure.legend(handles, labels, loc="outside lower center", frameon=False, fontsize=9)
    return figure
