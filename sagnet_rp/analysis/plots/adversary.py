"""Shape bias and domain gap against the adversarial weight, and against each other."""

from collections.abc import Mapping, Sequence
from itertools import cycle, islice
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from sagnet_rp.analysis.plots.shape_bias import COLOURS
from sagnet_rp.files.figures import new_figure

Run = Mapping[str, Any]
LEGEND: dict[str, Any] = {
    "loc": "lower center",
    "bbox_to_anchor": (0.5, 1),
    "ncols": 4,
    "frameon": False,
    "fontsize": 9,
    "columnspacing": 1,
    "handletextpad": 0.4,
}
"""Above the axes, where it covers no data."""


def plot_adversary_study(runs: Sequence[Run], formula: str) -> Figure:
    """`runs` are the study's rows, ERM first. ERM has no weight, so no line joins it to the others."""
    figure = new_figure(10, 7)
    (accuracy, bias), (gap, relation) = figure.subplots(2, 2)
    cues = [run["cues"] for run in runs]
    figure.suptitle(f"Readout: {cues[0]['readout']}, {cues[0]['size']} px")
    ticks = ["ERM", *(f"{run['weight']:g}" for run in runs[1:])]

    for cue, colour in zip(("shape", "texture"), COLOURS, strict=False):
        _against_weight(accuracy, _percent([figures[f"{cue}_accuracy"] for figures in cues]), cue, colour)
    accuracy.margins(y=0.2)
    accuracy.set(ylabel="Accuracy on the stimuli, %", ylim=(0, None))

    readouts = {cues[0]["readout"]: cues} | (
        {"triplet": [run["triplet"] for run in runs]} if runs[0]["triplet"] else {}
    )
    for (readout, series), colour in zip(readouts.items(), COLOURS, strict=False):
        _against_weight(bias, _percent([figures["shape_bias"] for figures in series]), readout, colour)
        bias.vlines(range(len(runs)), *_intervals(series), color=colour)
    bias.set(ylabel="Shape bias, % (95% interval)")

    shape_bias = _percent([figures["shape_bias"] for figures in cues])
    markers = ["s", *islice(cycle("o^Dv<P"), len(runs) - 1)]
    for kind, colour in zip(runs[0]["a_distance"], COLOURS[2:], strict=False):
        distances = np.array([run["a_distance"][kind] for run in runs])
        _against_weight(gap, distances, kind, colour)
        relation.hlines(distances, *_intervals(cues), color=colour, linewidth=0.8, alpha=0.5)
        for marker, x, y in zip(markers, shape_bias, distances, strict=True):
            relation.plot(x, y, marker, color=colour, alpha=0.8)
    keys = [Line2D([], [], marker=marker, linestyle="", color="grey") for marker in markers]
    relation.legend(keys, ["ERM", *(f"weight {tick}" for tick in ticks[1:])], **LEGEND)
    gap.set(ylabel=f"A-distance, {formula}")
    relation.set(xlabel=f"Shape bias by {cues[0]['readout']}, % (95% interval)", ylabel=f"A-distance, {formula}")
    relation.margins(0.1)
    gap.sharey(relation)

    for axes in (accuracy, bias, gap):
        axes.set_xticks(range(len(runs)), ticks)
        axes.set_xlabel("Adversarial weight")
        axes.legend(**LEGEND)
    return figure


def _percent(shares: Sequence[Any]) -> np.ndarray:
    return 100 * np.array(shares, dtype=float)


def _intervals(series: Sequence[Run]) -> tuple[np.ndarray, np.ndarray]:
    low, high = _percent([figures["interval"] or [None, None] for figures in series]).T
    return low, high


def _against_weight(axes: Axes, values: np.ndarray, label: str, colour: str) -> None:
    axes.plot(0, values[0], "s", color=colour)
    axes.plot(range(1, len(values)), values[1:], "o-", color=colour, label=label)
