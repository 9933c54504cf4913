"""`auto`'s candidates in turn: first on a sample, then on all images, as far as the planned time goes."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from sagnet_rp.datasets.dataset import Dataset, Sample
from sagnet_rp.datasets.splits import ByDomain, members_of
from sagnet_rp.errors import UserError
from sagnet_rp.evaluation.calibration import read_calibration
from sagnet_rp.evaluation.predictions import predictions_of
from sagnet_rp.experiments.budget import Budget, OutOfBounds, latency, training_seconds
from sagnet_rp.experiments.cross_validation import Candidate, Comparison, Fit, Parts
from sagnet_rp.files.cache import short_hash
from sagnet_rp.files.progress import notice
from sagnet_rp.models.probe import Probe
from sagnet_rp.runs.result import is_web_trained
from sagnet_rp.runs.run import RunFolder
from sagnet_rp.training.pipeline import run_plan, start_model
from sagnet_rp.training.plan import RunPlan
from sagnet_rp.training.probe import ClassNames, examples_of, freeze, takes_steps
from sagnet_rp.training.site import Centring, centred
from sagnet_rp.training.test_time import SiteImages, fit_to_images

SAMPLE, MARGIN = 300, 0.05
"""Probes first meet on about this many images, where those that trail by more than the margin drop out."""


class Contest:
    """With `adapts`, each left-out site is scored after the model has been adapted to its unlabelled images."""

    def __init__(self, plans: dict[str, RunPlan], budget: Budget, adapts: bool, trials: Path) -> None:
        self.plans, self.budget, self.adapts, self.trials = plans, budget, adapts, trials
        self.candidates: dict[str, Candidate] = {}
        for name, plan in plans.items():
            model = plan.settings.model
            about = {"backbone": model.backbone, "tuning": model.tuning, "latency": round(latency(plan), 1)}
            web_trained = is_web_trained(model.backbone, model.weights)
            self.candidates[name] = Candidate.model_validate(about | {"name": name, "web_trained": web_trained})

    def run(self, parts: Parts, max_latency: float | None) -> Comparison:
        for candidate in self.candidates.values():
            if max_latency and (candidate.latency or 0) > max_latency:
                candidate.skipped = f"it needs about --max-latency {candidate.latency:g}"
        order = [name for name, candidate in self.candidates.items() if not candidate.skipped]
        probes = [name for name in order if _is_solved(self.plans[name])]
        if len(probes) > 1 and sum(map(len, parts.scored)) > 3 * SAMPLE:
            order = [
                *self._best_on_a_sample(probes, parts.sample(SAMPLE)),
                *(name for name in order if name not in probes),
            ]
        comparison = self._compare(order, parts, final=True)
        if not comparison.outcomes:
            reasons = [f"{name}: {candidate.skipped}" for name, candidate in self.candidates.items()]
            raise UserError("\n".join(["no candidate could be tried.", *reasons]))
        for name in comparison.names:
            best, candidate = comparison.best_of(name), self.candidates[name]
            candidate.score, candidate.penalty = comparison.score(best), best.penalty
        return comparison

    def _best_on_a_sample(self, names: list[str], sample: Parts) -> list[str]:
        """The best first. One stays if it is near the top with any part hidden, so that no part has a say in its own
        forecast's choice.
        """
        heat = self._compare(names, sample, final=False)
        views = [
            {name: heat.score(heat.best_of(name, part), part) for name in heat.names}
            for part in (None, *range(len(sample)))
        ]
        for name, score in views[0].items():
            if all(scores[name] < max(scores.values()) - MARGIN for scores in views):
                self.candidates[
                    name
                ].skipped = f"on a sample it scored {score:.1%}, and the best {max(views[0].values()):.1%}"
        return sorted(
            (name for name in heat.names if not self.candidates[name].skipped), key=lambda name: -views[0][name]
        )

    def _compare(self, names: list[str], parts: Parts, final: bool) -> Comparison:
        first, self.budget.binds = next(iter(self.plans.values())), False
        comparison = Comparison(parts, first.dataset.classes, first.settings.selection.metric)
        for name in names:
            plan = self.plans[name]
            with self._trying(name, "" if final else " on a sample"):
                if plan.settings.model.is_frozen:
                    self.budget.require_features(
                        plan, len(parts.samples) + (len(members_of(plan.split.target)) if final else 0)
                    )
                else:
                    self.budget.require(training_seconds(plan, parts))
                fit = (
                    _probing(plan, parts, self.adapts)
                    if _is_solved(plan)
                    else _training(plan, parts, self.trials, self.adapts)
                )
                comparison.add(name, fit)
                self.budget.binds = True
        return comparison

    @contextmanager
    def _trying(self, name: str, how: str) -> Iterator[None]:
        notice(f"Trying {name}{how}.")
        try:
            yield
        except (OutOfBounds, UserError, torch.OutOfMemoryError) as error:  # such as a missing extra or download
            self.candidates[name].skipped = reason = " ".join(str(error).split()).rstrip(".")
            notice(f"Leaving out {name}: {reason}.")


def _is_solved(plan: RunPlan) -> bool:
    return plan.settings.model.tuning == "probe" and not takes_steps(plan)


def _rows_by_site(samples: list[Sample]) -> list[list[int]]:
    """Each in no order of class."""
    rows = defaultdict(list)
    for row in sorted(range(len(samples)), key=lambda row: short_hash(samples[row].key)):
        rows[samples[row].domain].append(row)
    return [*rows.values()]


def _probing(plan: RunPlan, parts: Parts, adapts: bool) -> Fit:
    settings, classes = plan.settings, plan.dataset.classes
    model = freeze(start_model(settings, classes), plan)
    if settings.model.text.enabled:  # a text tower that cannot be had fails before the long pass
        model = ClassNames(plan)(model, plan.split)
    sites = {name: [one for one in parts.samples if one.domain == name] for name in plan.split.train}
    examples, row_of = examples_of(model, sites, settings), {one: row for row, one in enumerate(members_of(sites))}
    penalties, balanced = sorted({*settings.model.probe.penalties}, reverse=True), settings.data.balance_classes

    @torch.no_grad()
    def fit(train: list[Sample], test: list[Sample]) -> dict[float | None, Tensor]:
        learnt, scored = (examples[torch.tensor([row_of[s] for s in given])] for given in (train, test))
        probe, found = Probe(learnt, len(classes), model.anchor, balanced), {}
        alike = Probe(centred(learnt)[0], len(classes), model.anchor, balanced) if adapts else None
        for penalty in penalties:
            found[penalty] = probe.fit(penalty)(scored.features).argmax(1)
            if alike:
                centring = Centring(learnt, lambda _: alike.fit(penalty))  # noqa: B023 (it is called at once)
                for rows in _rows_by_site(test):
                    if centring.is_mixed(features := scored.features[rows]):
                        found[penalty][rows] = centring.head(features - centring.offset_of(features)).argmax(1)
        return dict(found.items())

    return fit


def _training(plan: RunPlan, parts: Parts, trials: Path, adapts: bool) -> Fit:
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
        if not adapts:
            return {None: numbers[predictions_of(model, [one._replace(label="") for one in test], "Scoring").predicted]}
        predicted, calibration = torch.empty(len(test), dtype=torch.long), read_calibration(out)
        for rows in _rows_by_site(test):
            model = RunFolder(out).model(plan.device)
            site = SiteImages.of(model, [test[row].path for row in rows], calibration)
            predicted[rows] = fit_to_images(model, site, calibration, settings.model.freeze_norm)[0].predicted
        return {None: numbers[predicted]}

    return fit
