"""`auto`: check the data, compare the candidates, and train the winner."""

import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError

from sagnet_rp.analysis.callback import watchers
from sagnet_rp.data.check import check_data
from sagnet_rp.data.contents import short_hash
from sagnet_rp.data.dataset import Dataset
from sagnet_rp.data.sources import open_dataset
from sagnet_rp.errors import UserError, brief, first_few
from sagnet_rp.experiments.auto.budget import Budget, OutOfTime
from sagnet_rp.experiments.auto.fits import fit_of
from sagnet_rp.experiments.auto.nested import Comparison
from sagnet_rp.experiments.auto.parts import Parts
from sagnet_rp.experiments.auto.result import AutoResult, Candidate
from sagnet_rp.experiments.auto.verdict import verdict
from sagnet_rp.files.progress import notice
from sagnet_rp.files.tables import write_json
from sagnet_rp.formats import read_json
from sagnet_rp.models.provenance import is_web_trained
from sagnet_rp.settings.auto import CANDIDATES, MINUTES
from sagnet_rp.settings.loading import Config, Tree, as_overrides, load_settings, resolve
from sagnet_rp.settings.train import TrainSettings
from sagnet_rp.training.guard import differences, holding, refuse_changes
from sagnet_rp.training.plan import RunPlan
from sagnet_rp.training.run import run_plan
from sagnet_rp.training.run_folder import RunFolder

RECORD, SHEET, TRIALS = "auto.json", "auto-data.png", "auto-trials"


def auto(
    root: str | os.PathLike[str],
    *configs: Config,
    out: str | os.PathLike[str],
    minutes: float = MINUTES,
    candidates: Sequence[Config] = CANDIDATES,
    **settings: Any,
) -> AutoResult:
    """Choose a model for the data at `root`, estimate its accuracy at a new site, and train it into `out`.

    `candidates` are configs, tried in turn as far as `minutes` allow. `configs` and `settings` are laid over each.
    The same call goes on where it stopped, or gives its stored result:

        print(auto("my_data", out="runs/mine", minutes=30))
    """
    if not 0 < minutes < float("inf"):
        raise UserError(f"--minutes must be a number above 0, not {brief(minutes)}")
    budget, folder = Budget(minutes), Path(out).expanduser()
    if folder.resolve().is_relative_to(Path(root).expanduser().resolve()):
        raise UserError(f"--out: {folder} lies inside {root}, where it would be read as data. Choose a folder outside")
    plans = _plans(candidates, configs, as_overrides(settings) | {"data.root": root, "out": folder})
    request = {"minutes": minutes, "candidates": list(plans)}
    request |= {f"{name}: {key}": value for name, plan in plans.items() for key, value in _identity(plan).items()}
    with torch.random.fork_rng(devices=[]):
        with holding(folder):
            result = _stored(folder, request) or _compare(plans, folder, budget, request)
            write_json(folder / RECORD, result.model_dump())
            shutil.rmtree(folder / TRIALS, ignore_errors=True)
        finished = RunFolder(folder).result.exists()
        winner = next(candidate for candidate in result.candidates if candidate.name == result.winner)
        chosen = {"model.probe.penalties": [winner.penalty]} if winner.penalty else {}
        plan = plans[winner.name]
        final = load_settings(TrainSettings, plan.settings.tree(), **chosen)
        run = run_plan(RunPlan.make(final, plan.dataset), watchers)
    result.folder, result.target_accuracy = folder, run.target_accuracy
    result.warnings = list(dict.fromkeys([*result.warnings, *run.warnings]))
    if not finished:
        result.seconds = round(result.seconds + run.seconds, 1)
    write_json(folder / RECORD, result.model_dump())
    return result


def _plans(candidates: Sequence[Config], configs: Sequence[Config], overrides: Tree) -> dict[str, RunPlan]:
    """By name. Every mistake in the settings shows here, before any long work."""
    plans: dict[str, RunPlan] = {}
    dataset: Dataset | None = None
    for candidate in [candidates] if isinstance(candidates, str | os.PathLike) else candidates:
        settings = resolve(TrainSettings, [candidate, *configs], overrides | {"data.name": None})
        name = resolve(TrainSettings, [candidate]).method
        if name in plans:
            raise UserError(f"--candidates: two are called {name!r}; give each a `method` or a file name of its own")
        if settings.adaptation or settings.trainer.devices * settings.trainer.nodes > 1:
            raise UserError("auto takes neither adaptation nor several devices: give those to `sagnet-rp train`")
        dataset = dataset or open_dataset(settings.data)
        plans[name] = plan = RunPlan.make(settings.model_copy(update={"method": name}), dataset)
        if plan.split != (first := next(iter(plans.values()))).split:
            raise UserError(
                f"--candidates: {name} and {first.settings.method} split the data differently. "
                "Give data.sources, data.target, data.split and data.val_fraction as flags, so that they hold for all"
            )
    if not plans:
        raise UserError("--candidates: name at least one config")
    return plans


def _identity(plan: RunPlan) -> dict[str, str]:
    """Settings at their defaults are left out, so that a new setting does not disown a stored result."""
    defaults = TrainSettings().protocol()
    changed = sorted((name, value) for name, value in plan.settings.protocol().items() if value != defaults.get(name))
    return {"settings": short_hash(changed), "data and weights": short_hash(sorted(plan.inputs.items()))}


def _stored(folder: Path, request: Tree) -> AutoResult | None:
    run = RunFolder(folder)
    if not (folder / RECORD).exists():
        if taken := [path.name for path in (run.record, run.config, run.result, run.last.parent) if path.exists()]:
            raise UserError(f"{folder} already has {taken[0]}, which auto did not write: choose another --out")
        return None
    try:
        stored = AutoResult.model_validate(read_json(folder / RECORD))
    except ValidationError as error:
        raise UserError(f"{folder / RECORD} is not a result of auto: {error.errors()[0]['msg']}") from None
    asked = [{key: given.get(key) for key in ("minutes", "candidates")} for given in (stored.request, request)]
    changes = differences(*asked) or [f"{key} changed" for key in request if stored.request.get(key) != request[key]]
    refuse_changes(folder, changes, run.result.exists())
    return stored


def _compare(plans: dict[str, RunPlan], folder: Path, budget: Budget, request: Tree) -> AutoResult:
    first = next(iter(plans.values()))
    report = check_data(first.settings.data, folder / SHEET)
    if report.errors:
        raise UserError(f"{first_few(report.errors, 3)}\n`sagnet-rp data check` lists every problem")
    parts = Parts.of(first.split, [duplicate.files for duplicate in report.duplicates])
    comparison = Comparison(parts, first.dataset.classes, first.settings.selection.metric)
    candidates = list(_try_each(plans, comparison, budget, folder / TRIALS))
    if not comparison.outcomes:
        raise UserError("no candidate could be tried.\n" + "\n".join(f"{c.name}: {c.skipped}" for c in candidates))
    named = [name for name, plan in plans.items() if plan.settings.model.text.enabled]
    found = verdict(comparison, named)
    found["warnings"] = [*report.warnings, *found["warnings"]]
    return AutoResult(**found, candidates=candidates, seconds=round(budget.spent, 1), request=request)


def _try_each(plans: dict[str, RunPlan], comparison: Comparison, budget: Budget, trials: Path) -> Iterator[Candidate]:
    for name, plan in plans.items():
        model = plan.settings.model
        web_trained = is_web_trained(model.backbone, model.weights)
        candidate = Candidate(name=name, backbone=model.backbone, tuning=model.tuning, web_trained=web_trained)
        notice(f"Trying {name}.")
        try:
            comparison.add(name, fit_of(plan, comparison.parts, budget, trials), budget)
        except (OutOfTime, UserError, torch.OutOfMemoryError) as error:  # such as a missing extra or download
            candidate.skipped = " ".join(str(error).split()).rstrip(".")
            notice(f"Leaving out {name}: {candidate.skipped}.")
        else:
            budget.binds, best = True, comparison.best_of(name)
            candidate.score, candidate.penalty = comparison.score(best), best.penalty
        yield candidate
