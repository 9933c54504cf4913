"""The `shape-bias` job with its plot, the same measure for a module from Python, and its curve during training."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from pytorch_lightning import Callback, LightningModule, Trainer
from torch import nn

from sagnet_rp import hardware
from sagnet_rp.analysis.observer import TIMM, check_model, observe, open_model
from sagnet_rp.analysis.readouts import Score, StimulusViews, Viewing
from sagnet_rp.datasets.benchmarks import CATEGORIES
from sagnet_rp.datasets.cue_conflict import HEADER, decision_rows, find_stimuli, read_decisions
from sagnet_rp.errors import first_few
from sagnet_rp.files.figures import new_figure, plain, save_figure
from sagnet_rp.files.progress import notice
from sagnet_rp.files.writing import write_csv, write_json
from sagnet_rp.models.classifier import evaluation_mode
from sagnet_rp.settings.analysis import ShapeBiasLogSettings, ShapeBiasSettings
from sagnet_rp.settings.loading import validate
from sagnet_rp.settings.train import TrainSettings

PLOT = "shape-bias.png"
COLOURS = ("#4c78a8", "#f58518", "#54a24b", "#b279a2", "#72b7b2", "#9d755d", "#eeca3b", "#555555")
MARKERS = "os^vP<X"
PEOPLE = ("#b2182b", "D")
LOGGED = ("shape_bias", "shape_accuracy", "texture_accuracy")


def shape_bias(
    model: nn.Module,
    stimuli: Path | str | None = None,
    *,
    size: int = 224,
    readout: str = "auto",
    classes: Sequence[str] = (),
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    batch_size: int = 16,
) -> dict[str, Any]:
    """The figures of `sagnet-rp shape-bias` for any module, which stays on its device and is left as it was.

    `classes` names its outputs, unless they are ImageNet's 1,000. `mean` and `std` default to a run's or a timm
    model's own, and otherwise to ImageNet's.
    """
    given = {"stimuli": stimuli, "size": size, "readout": readout, "batch_size": batch_size}
    settings = validate(ShapeBiasSettings, given)
    viewing = Viewing(observe(model, mean=mean, std=std, classes=classes), read_stimuli(settings))
    return viewing.score(settings.readout).figures()


def compare_shape_bias(models: Sequence[str], settings: ShapeBiasSettings) -> list[dict[str, Any]]:
    """Score each MODEL, and write the decisions, the figures and the plot to `settings.out`."""
    recorded = {model: _recorded(Path(model).expanduser()) for model in models if _is_csv(model)}
    networks = [model for model in models if model not in recorded]
    for model in networks:
        check_model(model)
    device = hardware.pick_device(settings.device)
    precision = hardware.pick_precision(settings.precision, device)
    settings.out.mkdir(parents=True, exist_ok=True)
    views = read_stimuli(settings) if networks else None

    scores, files = [], []
    for model in models:
        if model in recorded:
            scores += recorded[model]
            files += [Path(model)] * len(recorded[model])
        elif views:
            observer = open_model(model, device, settings.classes).sized(settings.size)
            scores.append(Viewing(observer, views, precision).score(settings.readout))
            files.append(write_decisions(scores[-1], settings.out, taken=[*files, *map(Path, recorded)]))
    results = [score.figures() | {"decisions": str(file)} for score, file in zip(scores, files, strict=True)]
    write_json(settings.out / "shape-bias.json", results)
    draw(scores, settings.out / PLOT)
    return results


def read_stimuli(settings: ShapeBiasSettings) -> StimulusViews:
    views = StimulusViews(find_stimuli(settings.stimuli), settings.size, settings.batch_size)
    if set(CATEGORIES) < set(views.categories):  # most likely a slip in a file's name, which would change the readout
        strays = [item.path for item in views.stimuli if not {item.shape, item.texture} <= set(CATEGORIES)]
        notice(f"Not of the 16 categories, so no ImageNet classifier can be read: {first_few(strays, 3)}")
    return views


def write_decisions(score: Score, folder: Path, taken: Sequence[Path] = ()) -> Path:
    """One line an image, in a file named for the model, the readout and the size, and unlike those `taken`."""
    name = re.sub(r"[^\w.]+", "-", score.model.removeprefix(TIMM))[-60:].strip(".-")
    file = folder / f"{name or 'run'}-{score.readout}-{score.size}px.csv"
    while file.resolve() in [path.expanduser().resolve() for path in taken]:
        file = file.with_stem(f"{file.stem}+")
    if score.answers is None:
        rows = ((item.path.name, *counts) for item, counts in zip(score.stimuli, score.counts, strict=True))
        write_csv(file, ("imagename", "shape", "texture", "triplets"), rows)
    else:
        write_csv(file, HEADER, decision_rows(score.model, score.stimuli, score.answers, score.readout, score.size))
    return file


def draw(scores: Sequence[Score], file: Path) -> None:
    """All people together are the reference."""
    people = [score for score in scores if score.people]
    reference = None
    if people:
        stimuli = [stimulus for score in people for stimulus in score.stimuli]
        answers = [answer for score in people for answer in score.answers or ()]
        reference = _series(
            Score.of_answers(stimuli, answers, model="People", readout="recorded", size=None, precision=None)
        )
    save_figure(plot_shape_bias([_series(score) for score in scores if not score.people], reference), file)


class BiasSeries(NamedTuple):
    label: str
    pooled: float | None
    categories: Mapping[str, float | None]


def _series(score: Score) -> BiasSeries:
    figures = score.figures()
    return BiasSeries(score.label, figures["shape_bias"], figures["categories"])


def _is_csv(model: str) -> bool:
    return not model.startswith(TIMM) and model.lower().endswith(".csv") and not Path(model).is_dir()


def _recorded(file: Path) -> list[Score]:
    return [
        Score.of_answers(
            found.stimuli,
            found.answers,
            model=found.network
            or (min(found.subjects) if len(found.subjects) == 1 else f"{len(found.subjects)} people"),
            readout=found.readout,
            size=found.size,
            precision=None,
            people=found.network is None,
        )
        for found in read_decisions(file)
    ]


def plot_shape_bias(models: Sequence[BiasSeries], people: BiasSeries | None = None) -> Figure:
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


class ShapeBiasLogger(Callback):
    """Measures `model`, which shares the weights in training, at the start, every so many steps, and at the end.

    It changes nothing in the training. Tags name the readout and the size: `shape_bias/imagenet_head_224px`.
    """

    def __init__(self, settings: ShapeBiasLogSettings, model: nn.Module) -> None:
        self.settings, self.observer = settings, observe(model, "the model")
        size = settings.size or self.observer.preprocessing.size
        self.views = StimulusViews(find_stimuli(settings.stimuli), size, batch_size=32)
        self.measured = -1

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.observer.module.to(module.device)
        self.measured = trainer.global_step or -1  # a resumed run goes on with the curve that it has
        self._measure(trainer, module)

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *args: Any) -> None:
        if trainer.global_step % self.settings.every == 0:
            self._measure(trainer, module)

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._measure(trainer, module)

    def _measure(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.global_step == self.measured or not trainer.is_global_zero:
            return
        self.measured = trainer.global_step
        with evaluation_mode(module):  # extra layers hook into the backbone, but belong to the Lightning module
            figures = Viewing(self.observer, self.views, quiet=True).score(self.settings.readout).figures()
        tag = f"{figures['readout']}_{figures['size']}px"
        values = {f"{name}/{tag}": figures[name] for name in LOGGED if figures[name] is not None}
        for logger in trainer.loggers:
            logger.log_metrics(values, trainer.global_step)


def watchers(settings: TrainSettings, model: nn.Module) -> list[Callback]:
    """What the settings ask to have measured during a run."""
    return [ShapeBiasLogger(settings.shape_bias, model)] if settings.shape_bias else []
