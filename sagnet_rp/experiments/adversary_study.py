"""The analysis of Nam et al. 2021: shape bias and domain gap, for ERM and for SagNet at several adversarial weights."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations, cycle, islice, product
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from sagnet_rp.analysis.domain_gap import (
    FORMULA,
    DomainSample,
    embed_domains,
    measure_pair,
    measure_pairs,
    sample_domains,
)
from sagnet_rp.analysis.observer import Observer, open_model
from sagnet_rp.analysis.readouts import StimulusViews, Viewing
from sagnet_rp.analysis.shape_bias import COLOURS, PLOT, draw, write_decisions
from sagnet_rp.datasets.benchmarks import open_dataset
from sagnet_rp.datasets.cue_conflict import find_stimuli
from sagnet_rp.datasets.dataset import Sample
from sagnet_rp.datasets.demo import demo_stimuli
from sagnet_rp.datasets.splits import choose_domains
from sagnet_rp.experiments.methods import list_methods
from sagnet_rp.experiments.one_run import train_from_python
from sagnet_rp.files.figures import new_figure, save_figure
from sagnet_rp.files.formats import FORMAT
from sagnet_rp.files.writing import write_json
from sagnet_rp.hardware import pick_device
from sagnet_rp.runs.config import settings_of_pieces
from sagnet_rp.runs.result import RunResult
from sagnet_rp.settings.analysis import GapSettings, StudySettings
from sagnet_rp.settings.loading import Config, Tree
from sagnet_rp.settings.train import TrainSettings
from sagnet_rp.training.plan import RunPlan

STUDY_PLOT = "adversary-study.png"
BATCH = 16
StudyRow = Mapping[str, Any]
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


def beside_erm(
    configs: Sequence[Config], flags: Tree, variants: Mapping[str, Tree], out: Path
) -> dict[str, TrainSettings]:
    """Return the rows of a sweep over ERM and each variant. No flag gives ERM a part of SagNet."""
    (erm,), (own,) = (list_methods(configs, choice, flags) for choice in (["erm"], []))
    plain = {"model.sr.enabled": False, "model.adversary.weight": 0}
    runs = {"erm": (erm, plain)} | {name: (own, changes) for name, changes in variants.items()}
    return {
        name: settings_of_pieces(row.pieces, flags | changes | {"out": out / name})
        for name, (row, changes) in runs.items()
    }


def train_each(runs: Mapping[str, TrainSettings]) -> dict[str, RunResult]:
    """Train these runs in turn. A folder that holds another run is refused before any of them trains."""
    for settings in runs.values():
        RunPlan.make(settings).check()
    return {name: train_from_python(settings) for name, settings in runs.items()}


def run_demo(runs: Mapping[str, TrainSettings], out: Path) -> list[dict[str, Any]]:
    """Train the demo, and return each run's accuracy and its shape bias on the demo's own cue-conflict images."""
    shared = next(iter(runs.values()))
    views = StimulusViews(find_stimuli(demo_stimuli()), shared.data.size, batch_size=64)
    rows, scores = [], []
    for name, result in train_each(runs).items():
        observer = replace(open_model(str(runs[name].out), pick_device(shared.trainer.device)), name=name)
        scores.append(Viewing(observer, views).score("direct"))
        write_decisions(scores[-1], out)
        rows.append(scores[-1].figures() | result.model_dump(include={"method", "val_accuracy", "target_accuracy"}))
    draw(scores, out / PLOT)
    return rows


def adversary_study(runs: Mapping[str, TrainSettings], settings: StudySettings, out: Path) -> list[dict[str, Any]]:
    """Train `runs`, whose first is ERM, and measure each on the same images. All input is checked before training."""
    shared = next(iter(runs.values()))
    device = pick_device(shared.trainer.device)
    size = settings.size or shared.data.size
    stimuli = find_stimuli(settings.stimuli or (Path("demo") if shared.data.name == "demo" else None))
    views = StimulusViews(stimuli, size, BATCH)
    dataset = open_dataset(shared.data)
    sources, targets = choose_domains(dataset, shared.data)
    probe = GapSettings(images=settings.images)
    domains = sample_domains({name: dataset.by_domain[name] for name in sources + targets}, probe)
    conflicts = [Sample(str(item.path), "", "", "") for item in stimuli if item.conflicts]
    stimulus_sample = sample_domains({"stimuli": conflicts}, probe)

    rows = []
    for position, (name, result) in enumerate(train_each(runs).items()):
        observer = replace(open_model(str(runs[name].out), device), name=name).sized(size)
        viewing = Viewing(observer, views)
        score = viewing.score(settings.readout)
        write_decisions(score, out)
        rows.append(
            {
                "format": FORMAT,
                "run": name,
                "weight": runs[name].model.adversary.weight if position else None,
                **result.model_dump(include={"seed", "val_accuracy", "target_accuracy", "clipped_share"}),
                "cues": score.figures(),
                "triplet": viewing.score("triplet").figures() if views.has_triplets else None,
                **_gaps(observer, domains, stimulus_sample, sources, targets, probe),
            }
        )
    write_json(out / "adversary-study.json", rows)
    save_figure(plot_adversary_study(rows, FORMULA), out / STUDY_PLOT, dpi=110)
    return rows


def _gaps(
    observer: Observer,
    domains: DomainSample,
    stimuli: DomainSample,
    sources: Sequence[str],
    targets: Sequence[str],
    probe: GapSettings,
) -> dict[str, Any]:
    """Return mean A-distances of three kinds. The paper's is the last, from the training images to the stimuli."""
    features = embed_domains(observer, domains, BATCH, "float32")
    conflicts = embed_domains(observer, stimuli, BATCH, "float32")["stimuli"]
    pairs = measure_pairs(features, probe)
    distance = {(pair["first"], pair["second"]): pair["a_distance"] for pair in pairs}
    training = np.concatenate([features[name] for name in sources])
    kinds = {
        "between sources": [distance[pair] for pair in combinations(sources, 2)],
        "sources to target": [distance[pair] for pair in product(sources, targets)],
        "sources to stimuli": [measure_pair(training, conflicts, probe)["a_distance"]],
    }
    return {"a_distance": {kind: fmean(values) for kind, values in kinds.items() if values}, "pairs": pairs}


def plot_adversary_study(runs: Sequence[StudyRow], formula: str) -> Figure:
    """Draw each measure against the adversary's weight. ERM comes first in `runs`, and no line joins it to others."""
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


def _intervals(series: Sequence[StudyRow]) -> tuple[np.ndarray, np.ndarray]:
    low, high = _percent([figures["interval"] or [None, None] for figures in series]).T
    return low, high


def _against_weight(axes: Axes, values: np.ndarray, label: str, colour: str) -> None:
    axes.plot(0, values[0], "s", color=colour)
    axes.plot(range(1, len(values)), values[1:], "o-", color=colour, label=label)
