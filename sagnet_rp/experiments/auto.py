"""`auto`: check the data, compare the candidates, and train the winner."""

import os
import shutil
import time
from collections.abc import Sequence
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Any

import torch

from sagnet_rp.analysis.shape_bias import watchers
from sagnet_rp.datasets.benchmarks import open_dataset
from sagnet_rp.datasets.check import check_data
from sagnet_rp.datasets.dataset import Dataset
from sagnet_rp.deploy.adapt import adapt
from sagnet_rp.deploy.run_data import images_in
from sagnet_rp.errors import UserError, brief, first_few
from sagnet_rp.experiments.budget import Budget
from sagnet_rp.experiments.contest import Contest
from sagnet_rp.experiments.cross_validation import AutoResult, Parts, verdict
from sagnet_rp.files.cache import content_hashes, short_hash
from sagnet_rp.files.formats import as_record, read_json
from sagnet_rp.files.writing import check_outside, write_json
from sagnet_rp.runs import migrate
from sagnet_rp.runs.certificate import FORECAST
from sagnet_rp.runs.config import pieces_of, run_settings
from sagnet_rp.runs.provenance import images_of
from sagnet_rp.runs.result import RESULT
from sagnet_rp.runs.run import RunFolder, holding, refuse_changes
from sagnet_rp.settings.loading import Config, Tree, as_overrides, merge, validate
from sagnet_rp.settings.train import CANDIDATES, MINUTES, TrainSettings
from sagnet_rp.training.pipeline import run_plan
from sagnet_rp.training.plan import RunPlan

UNADAPTED = "before-adapting"
SHEET, TRIALS = "auto-data.png", "auto-trials"


def auto(
    root: str | os.PathLike[str],
    *configs: Config,
    out: str | os.PathLike[str],
    minutes: float = MINUTES,
    candidates: Sequence[Config] = CANDIDATES,
    new_site: str | os.PathLike[str] | None = None,
    max_latency: float | None = None,
    **settings: Any,
) -> AutoResult:
    """Choose a model for the data at `root`, estimate its accuracy at a new site, and train it into `out`.

    `candidates` are configs, tried in turn as far as `minutes` allow. `configs` and `settings` are laid over each.
    With `new_site`, a folder of images, they are compared as they do after adapting, and the run is adapted to those.
    `max_latency` leaves out those that need more milliseconds an image.
    The same call goes on where it stopped, or gives its stored result:

        print(auto("my_data", out="runs/mine", minutes=30))
    """
    for flag, bound in {"--minutes": minutes, "--max-latency": max_latency}.items():
        if bound is not None and not 0 < bound < float("inf"):
            raise UserError(f"{flag} must be a number above 0, not {brief(bound)}")
    folder, site = Path(out).expanduser(), images_in([new_site]) if new_site else []
    trained = folder / UNADAPTED if site else folder
    check_outside(folder, Path(root).expanduser())
    plans = _plans(candidates, configs, as_overrides(settings) | {"data.root": root, "out": trained})
    request = {"minutes": minutes, "candidates": list(plans), "max_latency": max_latency}
    request["new_site"] = short_hash(sorted(content_hashes(site))) if site else None
    request |= {f"{name}: {key}": value for name, plan in plans.items() for key, value in _identity(plan).items()}
    with torch.random.fork_rng(devices=[]):
        with holding(folder):
            result = _stored(folder, request) or _compare(plans, folder, request)
            write_json(folder / FORECAST, result.model_dump())
            shutil.rmtree(folder / TRIALS, ignore_errors=True)
        finished = RunFolder(trained).result.exists()
        winner = next(candidate for candidate in result.candidates if candidate.name == result.winner)
        chosen = {"model.probe.penalties": [winner.penalty]} if winner.penalty else {}
        plan = plans[winner.name]
        final = validate(TrainSettings, merge(plan.settings.tree(), chosen, TrainSettings))
        run = run_plan(RunPlan.make(final, plan.dataset), watchers)
    if site and not RunFolder(folder).result.exists():
        result.adapted = _adapt_into(folder, site, str(plan.device))
    result.folder, result.target_accuracy = folder, run.target_accuracy
    result.warnings = list(dict.fromkeys([*result.warnings, *run.warnings]))
    if not finished:
        result.seconds = round(result.seconds + run.seconds, 1)
    write_json(folder / FORECAST, result.model_dump())
    return result


def _adapt_into(folder: Path, site: list[Path], device: str) -> list[str]:
    """The result moves last, so that a run that is cut short here is adapted again."""
    done = adapt(folder / UNADAPTED, site, out=folder / TRIALS, device=device)
    for path in sorted(done.out.rglob("*.*"), key=lambda path: path.name == RESULT):
        (place := folder / path.relative_to(done.out)).parent.mkdir(exist_ok=True)
        path.replace(place)
    shutil.rmtree(done.out)
    return done.steps


def _plans(candidates: Sequence[Config], configs: Sequence[Config], overrides: Tree) -> dict[str, RunPlan]:
    """By name. Every mistake in the settings shows here, before any long work."""
    plans: dict[str, RunPlan] = {}
    dataset: Dataset | None = None
    for candidate in [candidates] if isinstance(candidates, str | os.PathLike) else candidates:
        settings = run_settings([candidate, *configs], overrides | {"data.name": None})
        name = pieces_of(candidate)[-1].title or settings.method
        if name in plans:
            raise UserError(f"--candidates: two are called {name!r}; give each a `method` or a file name of its own")
        if settings.adaptation or settings.processes > 1:
            raise UserError("auto takes neither adaptation nor several devices: give those to `sagnet-rp train`")
        dataset = dataset or open_dataset(settings.data)
        plans[name] = plan = RunPlan.make(settings, dataset)
        if plan.split != next(iter(plans.values())).split:
            raise UserError(
                f"--candidates: {name} and {next(iter(plans))} split the data differently. "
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
    if not (folder / FORECAST).exists():
        run.require_no_run("auto did not write it")
        return None
    content = read_json(folder / FORECAST)
    stored = as_record(AutoResult, content, folder / FORECAST, "a result of auto")
    then, now = (
        {key: given.get(key) for key in ("minutes", "candidates", "max_latency", "new_site")}
        for given in (stored.request, request)
    )
    refuse_changes(folder, then, now, run.result.exists(), migrate.auto_hashes(content), request)
    return stored


def _compare(plans: dict[str, RunPlan], folder: Path, request: Tree) -> AutoResult:
    first, started = next(iter(plans.values())), time.monotonic()
    report = check_data(first.settings.data, folder / SHEET)
    if report.errors:
        raise UserError(f"{first_few(report.errors, 3)}\n`sagnet-rp data check` lists every problem")
    earlier = reduce(or_, (plan.earlier for plan in plans.values()))
    parts = Parts.of(first.split, earlier, images_of(first.split, first.settings.data))
    contest = Contest(plans, Budget(request["minutes"]), bool(request["new_site"]), folder / TRIALS)
    comparison = contest.run(parts, request["max_latency"])
    found = verdict(comparison, [name for name, plan in plans.items() if plan.settings.model.text.enabled])
    found["warnings"] = [*report.warnings, *found["warnings"]]
    seconds = round(time.monotonic() - started, 1)
    return AutoResult(**found, candidates=[*contest.candidates.values()], seconds=seconds, request=request)
