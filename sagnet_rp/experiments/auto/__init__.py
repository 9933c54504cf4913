"""`auto`: choose a model for a user's data, forecast its accuracy at a new site, and train it."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from sagnet_rp.analysis.shape_bias import watchers
from sagnet_rp.datasets.benchmarks import open_dataset
from sagnet_rp.datasets.dataset import Dataset
from sagnet_rp.datasets.labels import StrPath, images_in
from sagnet_rp.deploy.adapt import adapt
from sagnet_rp.errors import UserError, brief
from sagnet_rp.experiments.auto.choosing import TRIALS, choose
from sagnet_rp.experiments.auto.forecast import AutoResult
from sagnet_rp.files.cache import content_hashes, short_hash
from sagnet_rp.files.formats import as_record, read_json
from sagnet_rp.files.writing import check_outside, write_json
from sagnet_rp.runs import migrate
from sagnet_rp.runs.certificates import FORECAST
from sagnet_rp.runs.config import pieces_of, settings_of_pieces
from sagnet_rp.runs.result import RESULT
from sagnet_rp.runs.run import RunFolder, holding, refuse_changes
from sagnet_rp.settings.frozen import idle_settings, refuse_idle
from sagnet_rp.settings.loading import Config, Tree, as_overrides, flatten, merge, validate
from sagnet_rp.settings.train import CANDIDATES, MINUTES, TrainSettings
from sagnet_rp.training.pipeline import run_plan
from sagnet_rp.training.plan import RunPlan

UNADAPTED = "before-adapting"
FLAGS = ("minutes", "candidates", "max_latency", "new_site")


def auto(
    root: StrPath,
    *configs: Config,
    out: StrPath,
    minutes: float = MINUTES,
    candidates: Sequence[Config] = CANDIDATES,
    new_site: StrPath | None = None,
    max_latency: float | None = None,
    **settings: Any,
) -> AutoResult:
    """Choose a model for the data at `root`, forecast its accuracy at a new site, and train it into `out`.

    The same call goes on where it stopped, or returns its stored result.

    Args:
        root: A folder of domains and classes, or a CSV.
        configs: Configs that are laid over every candidate.
        out: The folder of the winner's run.
        minutes: The time to plan for. More gives fine-tuning more steps and pixels.
        candidates: The configs to compare, as far as the time allows.
        new_site: A site's images. The candidates are compared after adapting, and the winner is adapted to these.
        max_latency: Leaves out the models that need more milliseconds an image.
        settings: Any settings of `train`, for all candidates.
    """
    for flag, bound in {"--minutes": minutes, "--max-latency": max_latency}.items():
        if bound is not None and not 0 < bound < float("inf"):
            raise UserError(f"{flag} must be a number above 0, not {brief(bound)}")
    folder = Path(out).expanduser()
    flags = as_overrides(settings)
    site_hashes = content_hashes([sample.path for sample in images_in([new_site])]) if new_site else []
    trained = RunFolder(folder / UNADAPTED if new_site else folder)
    check_outside(folder, Path(root).expanduser())
    place = {"data.root": root, "out": trained.path}
    plans = _plans(candidates, configs, flags | place)
    given = merge({}, flags, TrainSettings)
    fixed = {
        *flatten(given),
        *(name for config in configs for piece in pieces_of(config) for name in flatten(piece.tree)),
    }

    request: Tree = {"minutes": minutes, "candidates": list(plans), "max_latency": max_latency}
    request["new_site"] = short_hash(sorted(site_hashes)) if new_site else None
    for name, plan in plans.items():
        request |= {f"{name}: {key}": value for key, value in _identity(plan).items()}

    with torch.random.fork_rng(devices=[]):
        with holding(folder):
            result = _stored(folder, request, trained) or choose(plans, folder, request, fixed)
            write_json(folder / FORECAST, result.model_dump())
            shutil.rmtree(folder / TRIALS, ignore_errors=True)
        was_finished = trained.result.exists()
        if trained.record.exists():
            tree = merge(trained.settings().tree(), flatten(given) | place, TrainSettings)
        else:
            tree = merge(plans[result.winner].settings.tree(), result.settings, TrainSettings)
        final = RunPlan.make(validate(TrainSettings, tree), next(iter(plans.values())).dataset)
        run = run_plan(final, watchers)
    if new_site and not RunFolder(folder).result.exists():
        result.adapted = _adapt_into(folder, new_site, str(final.device))

    result.folder, result.target_accuracy = folder, run.target_accuracy
    result.warnings = list(dict.fromkeys([*result.warnings, *run.warnings]))
    if run.probe:
        next(one for one in result.candidates if one.name == result.winner).penalty = run.probe["penalty"]
    if not was_finished:
        result.seconds = round(result.seconds + run.seconds, 1)
    write_json(folder / FORECAST, result.model_dump())
    return result


def _adapt_into(folder: Path, site: StrPath, device: str) -> list[str]:
    """Adapt the winner, and return what that did. The result moves last, so a run that is cut short adapts again."""
    done = adapt(folder / UNADAPTED, site, out=folder / TRIALS, device=device)
    for path in sorted(done.out.rglob("*.*"), key=lambda path: path.name == RESULT):
        place = folder / path.relative_to(done.out)
        place.parent.mkdir(exist_ok=True)
        path.replace(place)
    shutil.rmtree(done.out)
    return done.steps


def _plans(candidates: Sequence[Config], configs: Sequence[Config], flags: Tree) -> dict[str, RunPlan]:
    """Return each candidate's plan by its name. Every mistake in the settings shows here, before any long work."""
    plans: dict[str, RunPlan] = {}
    dataset: Dataset | None = None
    idle = []
    for candidate in [candidates] if isinstance(candidates, str | os.PathLike) else candidates:
        pieces = [piece for config in (candidate, *configs) for piece in pieces_of(config)]
        settings = settings_of_pieces(pieces, flags | {"data.name": None})
        idle.append(idle_settings(pieces, flags, settings))
        name = pieces_of(candidate)[-1].title or settings.method
        if name in plans:
            raise UserError(f"--candidates: two are called {name!r}; give each a `method` or a file name of its own")
        if settings.adaptation or settings.processes > 1:
            raise UserError("auto takes neither adaptation nor several devices: give those to `sagnet-rp train`")
        dataset = dataset or open_dataset(settings.data)
        plans[name] = RunPlan.make(settings, dataset)
        first = next(iter(plans))
        if plans[name].split != plans[first].split:
            raise UserError(
                f"--candidates: {name} and {first} split the data differently. "
                "Give data.sources, data.target, data.split and data.val_fraction as flags, so that they hold for all"
            )
    if not plans:
        raise UserError("--candidates: name at least one config")
    refuse_idle(idle)
    return plans


def _identity(plan: RunPlan) -> dict[str, str]:
    """Return hashes of a plan. They leave out defaults, so that a new setting does not disown a stored result."""
    defaults = TrainSettings().protocol()
    changed = sorted((name, value) for name, value in plan.settings.protocol().items() if value != defaults.get(name))
    return {"settings": short_hash(changed), "data and weights": short_hash(sorted(plan.inputs.items()))}


def _stored(folder: Path, request: Tree, trained: RunFolder) -> AutoResult | None:
    """Return the choice that the folder holds, if it can still be used. Refuse one for another request."""
    if not (folder / FORECAST).exists():
        RunFolder(folder).require_no_run("auto did not write it")
        return None
    content = read_json(folder / FORECAST)
    stored = as_record(AutoResult, content, folder / FORECAST, "a result of auto")
    asked = migrate.auto_request(content, request)
    if asked.keys() <= set(FLAGS) and not trained.record.exists():
        return None  # an earlier release chose among other candidates, and trained none
    then = {key: asked.get(key) for key in FLAGS}
    now = {key: request.get(key) for key in FLAGS}
    refuse_changes(folder, then, now, RunFolder(folder).result.exists(), asked, request)
    return stored
