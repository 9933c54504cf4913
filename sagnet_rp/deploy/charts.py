"""The charts of an evaluation's page."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from tensorboard.backend.event_processing.event_accumulator import SCALARS, EventAccumulator

from sagnet_rp.deploy.scored import Scored
from sagnet_rp.deploy.trust import risk_coverage
from sagnet_rp.files.figures import plain

SIZE = (10, 3.6)  # inches
MOST_IN_LEGEND, LONGEST_NAME = 12, 40
FEWEST_IN_BIN = 5

Curves = Mapping[str, Mapping[int, float]]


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
        bins = one.reliability
        shown = bins.pictures >= min(FEWEST_IN_BIN, int(bins.pictures.max()))
        left.plot(bins.confidence[shown].numpy(), bins.accuracy[shown].numpy(), marker="o", markersize=4, **style)
        coverage, accuracy = risk_coverage(one.confidence, one.right)
        drawn = slice(len(coverage) // 20, None, max(1, len(coverage) // 500))
        right.plot(coverage[drawn].numpy(), accuracy[drawn].numpy(), **style)
    left.plot([0, 1], [0, 1], color="0.7", linewidth=1, zorder=0)
    for axis in (left.xaxis, left.yaxis, right.xaxis, right.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    _finish(left, [], title="Is it right as often as it says?", xlabel="confidence", ylabel="accuracy")
    labels = {"title": "What does abstaining buy?", "xlabel": "pictures kept, the surest first", "ylabel": "accuracy"}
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
