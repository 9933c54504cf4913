"""The charts of an evaluation: training curves, calibration and confusion matrices."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from tensorboard.backend.event_processing.event_accumulator import SCALARS, EventAccumulator
from torch import Tensor

from sagnet_rp.evaluation.calibration import Calibration
from sagnet_rp.evaluation.metrics import BINS, calibration_error
from sagnet_rp.evaluation.predictions import Predictions
from sagnet_rp.files.figures import new_figure, plain

SIZE = (10, 3.6)  # inches
MOST_IN_LEGEND, LONGEST_NAME = 12, 40
FEWEST_IN_BIN = 5

Curves = Mapping[str, Mapping[int, float]]
MOST_COUNTED, MOST_NAMED = 16, 70  # classes
MOST_PANELS = 24
LONGEST_TICK, LONGEST_TITLE = 24, 90  # characters
LETTER = 0.085  # inches


class Reliability(NamedTuple):
    """The occupied bins of confidence, with the images, mean confidence and accuracy of each."""

    images: Tensor
    confidence: Tensor
    accuracy: Tensor


def reliability(confidence: Tensor, right: Tensor) -> Reliability:
    bins = (confidence * BINS).long().clamp(max=BINS - 1)
    images, *sums = (bins.bincount(part.double()) for part in (torch.ones_like(bins), confidence, right))
    used = images > 0
    return Reliability(images[used], *(total[used] / images[used] for total in sums))


def risk_coverage(confidence: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    """Return the share of images kept, the surest first, and the accuracy of those."""
    kept = torch.arange(1, len(right) + 1)
    return kept / len(right), right[confidence.argsort(descending=True, stable=True)].cumsum(0) / kept


@dataclass(frozen=True)
class Scored:
    """One domain's answers, with what they count as."""

    domain: str
    role: str
    table: Predictions
    calibration: Calibration | None
    left_out: int = 0

    @property
    def title(self) -> str:
        return f"{self.domain} ({self.role})"

    @cached_property
    def probability(self) -> Tensor:
        """The network's own, of the predicted class."""
        return self.table.logits.double().softmax(1).amax(1)

    @cached_property
    def confidence(self) -> Tensor:
        """Calibrated, if the run is."""
        return self.calibration.confidence(self.table.logits) if self.calibration else self.probability

    def calibration_errors(self) -> dict[str, float | None]:
        raw, calibrated = (calibration_error(sure, self.table.right) for sure in (self.probability, self.confidence))
        return {"raw": raw, "calibrated": calibrated if self.calibration else None}


def read_curves(run: Path) -> dict[str, dict[int, float]]:
    """Each logged scalar by step. Of the steps that a resumed run repeated, the later stands."""
    if not (run / "tensorboard").is_dir():
        return {}
    events = EventAccumulator(str(run / "tensorboard"), {SCALARS: 1000}, purge_orphaned_data=False).Reload()
    return {tag: {event.step: event.value for event in events.Scalars(tag)} for tag in events.Tags()[SCALARS]}


def training_chart(curves: Curves, selected_step: int | None) -> Figure | None:
    groups = {"loss/": "Training loss", "val_accuracy/": "Validation accuracy"}
    groups = {prefix: title for prefix, title in groups.items() if any(tag.startswith(prefix) for tag in curves)}
    if not groups:
        return None
    figure = _new_chart()
    for axes, (prefix, title) in zip(figure.subplots(1, len(groups), squeeze=False)[0], groups.items(), strict=True):
        names = [tag for tag in curves if tag.startswith(prefix)]
        for tag in names:
            steps, values = zip(*sorted(curves[tag].items()), strict=True)
            axes.plot(steps, values, marker="o" if len(steps) < 25 else None, markersize=4)
        names = [tag.removeprefix(prefix) for tag in names]
        if prefix == "val_accuracy/":
            axes.yaxis.set_major_formatter(PercentFormatter(1))
            if selected_step is not None:
                axes.axvline(selected_step, color="0.5", linestyle=":")
                names.append("chosen checkpoint")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        _finish(axes, names, title=title, xlabel="step")
    return figure


def calibration_chart(scored: Sequence[Scored]) -> Figure:
    figure = _new_chart()
    left, right = figure.subplots(1, 2)
    for one in scored:
        style = {"linestyle": "--", "linewidth": 1} if one.role == "validation" else {"linewidth": 2}
        bins = reliability(one.confidence, one.table.right)
        shown = bins.images >= min(FEWEST_IN_BIN, int(bins.images.max()))
        left.plot(bins.confidence[shown].numpy(), bins.accuracy[shown].numpy(), marker="o", markersize=4, **style)
        coverage, accuracy = risk_coverage(one.confidence, one.table.right)
        drawn = slice(len(coverage) // 20, None, max(1, len(coverage) // 500))
        right.plot(coverage[drawn].numpy(), accuracy[drawn].numpy(), **style)
    left.plot([0, 1], [0, 1], color="0.7", linewidth=1, zorder=0)
    for axis in (left.xaxis, left.yaxis, right.xaxis, right.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    _finish(left, [], title="Is it right as often as it says?", xlabel="confidence", ylabel="accuracy")
    labels = {"title": "What does abstaining buy?", "xlabel": "images kept, the surest first", "ylabel": "accuracy"}
    _finish(right, [one.title for one in scored], **labels)
    return figure


def _new_chart() -> Figure:
    """Fixed margins do for these labels, and spare the layout's extra drawing."""
    figure = Figure(SIZE)
    figure.subplots_adjust(left=0.08, right=0.98, bottom=0.15, top=0.91, wspace=0.25)
    return figure


def _finish(axes: Axes, names: Sequence[str], **labels: str) -> None:
    axes.set(**labels)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="0.92")
    if names:
        short = [plain(name if len(name) <= LONGEST_NAME else f"{name[: LONGEST_NAME - 1]}…") for name in names]
        axes.legend(axes.lines[:MOST_IN_LEGEND], short[:MOST_IN_LEGEND], fontsize=8, edgecolor="none")


def confusion_figure(panels: Mapping[str, np.ndarray], classes: Sequence[str]) -> Figure:
    """Colour is the share of a true class, and the figure in a cell its count."""
    shown = list(panels.items())[:MOST_PANELS]
    columns = min(len(shown), 2 if len(shown) <= 4 else 3)
    rows = -(-len(shown) // columns)
    names = [_shortened(name, LONGEST_TICK) for name in classes] if len(classes) <= MOST_NAMED else []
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
