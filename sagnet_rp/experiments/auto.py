"""`auto`: check the data, compare the candidates, and train the winner."""

import os
import random
import shutil
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor

from sagnet_rp.analysis.shape_bias import watchers
from sagnet_rp.datasets.benchmarks import open_dataset
from sagnet_rp.datasets.check import check_data
from sagnet_rp.datasets.dataset import Dataset, Sample
from sagnet_rp.datasets.splits import ByDomain, members_of
from sagnet_rp.errors import UserError, brief, first_few
from sagnet_rp.evaluation.predictions import predictions_of
from sagnet_rp.experiments.cross_validation import AutoResult, Candidate, Comparison, Fit, Parts, left_out_sets, verdict
from sagnet_rp.files.cache import short_hash
from sagnet_rp.files.formats import as_record, read_json
from sagnet_rp.files.progress import notice
from sagnet_rp.files.writing import check_outside, write_json
from sagnet_rp.hardware import autocast, pick_precision
from sagnet_rp.models.backbones import empty_backbone
from sagnet_rp.models.classifier import Classifier
from sagnet_rp.models.probe import Probe
from sagnet_rp.runs import migrate
from sagnet_rp.runs.config import pieces_of, run_settings
from sagnet_rp.runs.provenance import images_of
from sagnet_rp.runs.result import is_web_trained
from sagnet_rp.runs.run import RunFolder, holding, refuse_changes
from sagnet_rp.settings.loading import Config, Tree, as_overrides, merge, validate
from sagnet_rp.settings.train import CANDIDATES, MINUTES, TrainSettings
from sagnet_rp.training.pipeline import run_plan, start_model
from sagnet_rp.training.plan import RunPlan
from sagnet_rp.training.probe import ClassNames, examples_of, freeze, takes_steps

T = TypeVar("T")
FORECAST, SHEET, TRIALS = "auto.json", "auto-data.png", "auto-trials"
TIMED_FEATURES, TIMED_IMAGES = 32, 8


class OutOfTime(Exception):
    """A candidate would end after the deadline. The message says what would let it in."""


class Budget:
    """Until one candidate is through it only warns, since there must be a model."""

    def __init__(self, minutes: float) -> None:
        self.minutes, self.started = minutes, time.monotonic()
        self.binds = self.warned = False

    @property
    def spent(self) -> float:
        return time.monotonic() - self.started

    def require(self, seconds: float) -> None:
        needed = (self.spent + seconds) / 60
        if needed > self.minutes and self.binds:
            hint = f"it needs about --minutes {int(1.2 * needed) + 1}" if seconds else "the time had run out"
            raise OutOfTime(hint)
        if needed > self.minutes and not self.warned:
            self.warned = True
            notice(f"Even the first candidate takes longer than --minutes {self.minutes:g}. It runs to its end.")

    def paced(self, fits: Sequence[T]) -> Iterator[T]:
        """Stops as soon as the fits so far show that the rest, and the final one, will not be done in time."""
        started = self.spent
        for done, fit in enumerate(fits):
            if done:
                self.require((self.spent - started) / done * (len(fits) - done + 1))
            yield fit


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
    check_outside(folder, Path(root).expanduser())
    plans = _plans(candidates, configs, as_overrides(settings) | {"data.root": root, "out": folder})
    request = {"minutes": minutes, "candidates": list(plans)}
    request |= {f"{name}: {key}": value for name, plan in plans.items() for key, value in _identity(plan).items()}
    with torch.random.fork_rng(devices=[]):
        with holding(folder):
            result = _stored(folder, request) or _compare(plans, folder, budget, request)
            write_json(folder / FORECAST, result.model_dump())
            shutil.rmtree(folder / TRIALS, ignore_errors=True)
        finished = RunFolder(folder).result.exists()
        winner = next(candidate for candidate in result.candidates if candidate.name == result.winner)
        chosen = {"model.probe.penalties": [winner.penalty]} if winner.penalty else {}
        plan = plans[winner.name]
        final = validate(TrainSettings, merge(plan.settings.tree(), chosen, TrainSettings))
        run = run_plan(RunPlan.make(final, plan.dataset), watchers)
    result.folder, result.target_accuracy = folder, run.target_accuracy
    result.warnings = list(dict.fromkeys([*result.warnings, *run.warnings]))
    if not finished:
        result.seconds = round(result.seconds + run.seconds, 1)
    write_json(folder / FORECAST, result.model_dump())
    return result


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
    then, now = ({key: given.get(key) for key in ("minutes", "candidates")} for given in (stored.request, request))
    refuse_changes(folder, then, now, run.result.exists(), migrate.auto_hashes(content), request)
    return stored


def _compare(plans: dict[str, RunPlan], folder: Path, budget: Budget, request: Tree) -> AutoResult:
    first = next(iter(plans.values()))
    report = check_data(first.settings.data, folder / SHEET)
    if report.errors:
        raise UserError(f"{first_few(report.errors, 3)}\n`sagnet-rp data check` lists every problem")
    earlier = reduce(or_, (plan.earlier for plan in plans.values()))
    parts = Parts.of(first.split, earlier, images_of(first.split, first.settings.data))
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
            comparison.add(name, fit_of(plan, comparison.parts, budget, trials), budget.paced)
        except (OutOfTime, UserError, torch.OutOfMemoryError) as error:  # such as a missing extra or download
            candidate.skipped = " ".join(str(error).split()).rstrip(".")
            notice(f"Leaving out {name}: {candidate.skipped}.")
        else:
            budget.binds, best = True, comparison.best_of(name)
            candidate.score, candidate.penalty = comparison.score(best), best.penalty
        yield candidate


def fit_of(plan: RunPlan, parts: Parts, budget: Budget, trials: Path) -> Fit:
    budget.require(0)
    if plan.settings.model.tuning != "probe":
        budget.require(_training_seconds(plan, parts))
    elif not takes_steps(plan):
        return _probing(plan, budget)
    return _training(plan, parts, trials)


def _probing(plan: RunPlan, budget: Budget) -> Fit:
    settings, split, classes = plan.settings, plan.split, plan.dataset.classes
    model = freeze(start_model(settings, classes), plan)
    if settings.model.text.enabled:  # a text tower that cannot be had fails before the long pass
        model = ClassNames(plan)(model, split)
    samples = members_of(split.train) + members_of(split.val)
    passes = len(samples) * (1 + settings.model.probe.views) + len(members_of(split.target))
    budget.require(passes * _feature_seconds(model, samples))
    examples = examples_of(model, {name: split.train[name] + split.val[name] for name in split.train}, settings)
    row_of = {s: row for row, s in enumerate(s for name in split.train for s in split.train[name] + split.val[name])}

    @torch.no_grad()
    def fit(train: list[Sample], test: list[Sample]) -> dict[float | None, Tensor]:
        learnt, scored = (examples[torch.tensor([row_of[s] for s in given])] for given in (train, test))
        probe = Probe(learnt, len(classes), model.anchor, settings.data.balance_classes)
        penalties = sorted({*settings.model.probe.penalties}, reverse=True)
        return {penalty: probe.fit(penalty)(scored.features).argmax(1) for penalty in penalties}

    return fit


def _feature_seconds(model: Classifier, samples: list[Sample]) -> float:
    """For an image, cached or not. The draw has no seed, so that it is not the one that an earlier call cached."""
    drawn = random.SystemRandom().sample(samples, min(len(samples), 2 * TIMED_FEATURES))
    predictions_of(model, drawn[::2])  # warm-up
    started = time.monotonic()
    predictions_of(model, drawn[1::2])
    return (time.monotonic() - started) / len(drawn[1::2])


def _training(plan: RunPlan, parts: Parts, trials: Path) -> Fit:
    """A trial's dataset holds nothing but what it learns from and validates on. A finished trial is not repeated."""
    settings, classes = plan.settings, plan.dataset.classes
    data = settings.data.model_copy(update={"split": "auto", "sources": [], "target": []})

    def fit(train: list[Sample], test: list[Sample]) -> dict[float | None, Tensor]:
        learnt: ByDomain = {}
        for sample in train:
            learnt.setdefault(sample.domain, []).append(sample)
        dataset: Dataset = replace(plan.dataset, samples=train + parts.validating(train), unlabelled={})
        dataset.official = {name: {"train": samples, "val": parts.val[name]} for name, samples in learnt.items()}
        out = trials / short_hash([settings.protocol(), plan.inputs, dataset.fingerprint])
        run_plan(RunPlan.make(settings.model_copy(update={"data": data, "out": out}), dataset))
        model = RunFolder(out).model(plan.device)
        numbers = torch.tensor([classes.index(name) for name in model.classes])  # a trial may lack a class
        return {None: numbers[predictions_of(model, [one._replace(label="") for one in test], "Scoring").predicted]}

    return fit


def _training_seconds(plan: RunPlan, parts: Parts) -> float:
    """For all trials and the final run, from a timed step of the bare backbone. A forward pass is a third of a step."""
    data, trainer, split = plan.settings.data, plan.settings.trainer, plan.split
    backbone = empty_backbone(plan.settings.model.backbone, 2, data.size).to(plan.device)
    count = TIMED_IMAGES if plan.device.type == "cpu" else data.share(1)
    images = torch.zeros(count, 3, data.size, data.size, device=plan.device)
    for _ in range(2):  # the first warms up
        started = time.monotonic()
        with autocast(plan.device, pick_precision(trainer.precision, plan.device, scaled=True)):
            loss = backbone(images).sum()
        loss.backward()
        loss.item()  # waits for the device
    seconds, stepped = (time.monotonic() - started) / count, 0.0
    for left_out in [*left_out_sets(len(parts)), frozenset()]:
        train = parts.without(left_out)
        sources = len({sample.domain for sample in train})
        batch = sources * data.share(sources) * trainer.accumulate
        scored = sum(len(parts.scored[part]) for part in left_out) or len(members_of(split.target))
        validated = len(parts.validating(train)) * (2 + trainer.max_steps // trainer.val_every)
        stepped += trainer.max_steps * batch + (scored + validated) / 3
    return seconds * stepped
