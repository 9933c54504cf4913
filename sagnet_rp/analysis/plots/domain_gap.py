"""For each model, a heat map of the distances between domains and a scatter of their features."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from sagnet_rp.files.figures import new_figure, plain


class Panel(NamedTuple):
    title: str
    distances: Mapping[tuple[str, str], float]
    points: Mapping[str, np.ndarray]
    """`(N, 2)` for each domain."""


def plot_domain_gap(panels: Sequence[Panel], formula: str, projection: str) -> Figure:
    side = max(3.8, 0.55 * len(panels[0].points))
    figure = new_figure(2 * side + 2.6, side * len(panels))
    for panel, row in zip(panels, figure.subfigures(len(panels), squeeze=False)[:, 0], strict=True):
        row.suptitle(plain(panel.title))
        heat, scatter = row.subplots(1, 2)
        _heat_map(heat, panel, formula)
        _scatter(scatter, panel.points)
        scatter.set_title(f"Features by domain ({projection})", fontsize=10)
    return figure


def _heat_map(axes: Axes, panel: Panel, formula: str) -> None:
    domains = list(panel.points)
    table = np.full((len(domains),) * 2, np.nan)
    for (first, second), distance in panel.distances.items():
        i, j = domains.index(first), domains.index(second)
        table[i, j] = table[j, i] = distance
        for x, y in ((i, j), (j, i)):
            axes.text(x, y, f"{distance:.2f}", ha="center", va="center", color="black" if distance > 1.2 else "white")
    axes.figure.colorbar(axes.imshow(table, vmin=0, vmax=2, cmap="viridis"), ax=axes, shrink=0.8)
    axes.set_xticks(range(len(domains)), map(plain, domains), rotation=30, ha="right")
    axes.set_yticks(range(len(domains)), map(plain, domains))
    axes.set_title(f"Proxy A-distance, {formula}", fontsize=10)


def _scatter(axes: Axes, points: Mapping[str, np.ndarray]) -> None:
    palette = colormaps["tab10" if len(points) <= 10 else "tab20"]
    colours = palette(np.arange(len(points)) % palette.N)
    table = np.concatenate(list(points.values()))
    owners = np.repeat(range(len(points)), [len(members) for members in points.values()])
    order = np.random.default_rng(0).permutation(len(table))  # so that no domain covers the others
    axes.scatter(table[order, 0], table[order, 1], c=colours[owners[order]], s=7, alpha=0.7, linewidths=0)
    keys = [Line2D([], [], marker="o", linestyle="", color=colour) for colour in colours]
    axes.legend(keys, [plain(name) for name in points], loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    axes.set(xticks=[], yticks=[])
