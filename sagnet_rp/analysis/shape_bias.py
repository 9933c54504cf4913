"""The `shape-bias` job, and the same measure for a module from Python."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import nn

from sagnet_rp import hardware
from sagnet_rp.analysis.models import TIMM, check_model, observe, open_model
from sagnet_rp.analysis.plots.shape_bias import Series, plot_shape_bias
from sagnet_rp.analysis.readouts import StimulusViews, Viewing
from sagnet_rp.analysis.scores import Score
from sagnet_rp.data.cue_conflict import find_stimuli
from sagnet_rp.data.decisions import HEADER, decision_rows, read_decisions
from sagnet_rp.data.imagenet16 import CATEGORIES
from sagnet_rp.errors import first_few
from sagnet_rp.files.figures import save_figure
from sagnet_rp.files.progress import notice
from sagnet_rp.files.tables import write_csv, write_json
from sagnet_rp.settings.loading import validate
from sagnet_rp.settings.shape_bias import ShapeBiasSettings

PLOT = "shape-bias.png"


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


def _series(score: Score) -> Series:
    figures = score.figures()
    return Series(score.label, figures["shape_bias"], figures["categories"])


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
