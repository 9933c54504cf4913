"""The two ways to try a candidate: on cached features, or by whole training runs. Each first checks the time."""

import random
import time
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from sagnet_rp.data.contents import short_hash
from sagnet_rp.data.dataset import Dataset, Sample
from sagnet_rp.data.splits import ByDomain, members_of
from sagnet_rp.experiments.auto.budget import Budget
from sagnet_rp.experiments.auto.nested import Fit, left_out_sets
from sagnet_rp.experiments.auto.parts import Parts
from sagnet_rp.hardware import autocast, pick_precision
from sagnet_rp.models.backbones import empty_backbone
from sagnet_rp.models.classifier import load_model
from sagnet_rp.models.probe import Probe
from sagnet_rp.training.frozen import Frozen
from sagnet_rp.training.plan import RunPlan
from sagnet_rp.training.probing import takes_steps
from sagnet_rp.training.run import run_plan
from sagnet_rp.training.scoring import logits_by_domain

TIMED_FEATURES, TIMED_IMAGES = 32, 8


def fit_of(plan: RunPlan, parts: Parts, budget: Budget, trials: Path) -> Fit:
    budget.require(0)
    if plan.settings.model.tuning != "probe":
        budget.require(_training_seconds(plan, parts))
    elif not takes_steps(plan):
        return _probing(plan, budget)
    return _training(plan, parts, trials)


def _probing(plan: RunPlan, budget: Budget) -> Fit:
    settings, split, classes = plan.settings, plan.split, plan.dataset.classes
    torch.manual_seed(settings.seed)
    frozen = Frozen(settings, classes, plan.device)
    start = frozen.start  # a text tower that cannot be had fails before the long pass
    samples = members_of(split.train) + members_of(split.val)
    passes = len(samples) * (1 + settings.model.probe.views) + len(members_of(split.target))
    budget.require(passes * _feature_seconds(frozen, samples))
    examples = frozen.examples({name: split.train[name] + split.val[name] for name in split.train}, views=True)
    row_of = {s: row for row, s in enumerate(s for name in split.train for s in split.train[name] + split.val[name])}

    @torch.no_grad()
    def fit(train: list[Sample], test: list[Sample]) -> dict[float | None, Tensor]:
        learnt, scored = (examples[torch.tensor([row_of[s] for s in given])] for given in (train, test))
        probe = Probe(learnt, len(classes), start, settings.data.balance_classes)
        penalties = sorted({*settings.model.probe.penalties}, reverse=True)
        return {penalty: probe.fit(penalty)(scored.features).argmax(1) for penalty in penalties}

    return fit


def _feature_seconds(frozen: Frozen, samples: list[Sample]) -> float:
    """For a picture, cached or not. The draw has no seed, so that it is not the one that an earlier call cached."""
    paths = [sample.path for sample in random.SystemRandom().sample(samples, min(len(samples), 2 * TIMED_FEATURES))]
    frozen.features(paths[::2])  # warm-up
    started = time.monotonic()
    frozen.features(paths[1::2])
    return (time.monotonic() - started) / len(paths[1::2])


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
        model = load_model(out)
        numbers = torch.tensor([classes.index(name) for name in model.classes])  # a trial may lack a class
        return {None: numbers[logits_by_domain(model, {"the left-out part": test}, plan.device).popitem()[1].argmax(1)]}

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
