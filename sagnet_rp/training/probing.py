"""A run whose backbone stays frozen: a classifier is fitted to cached features, and scored on them."""

import time
from typing import Any

import torch

from sagnet_rp.algorithms.erm import ERM
from sagnet_rp.data.broken import naming_all_broken
from sagnet_rp.data.splits import members_of
from sagnet_rp.errors import UserError
from sagnet_rp.files.progress import notice
from sagnet_rp.hardware import describe
from sagnet_rp.models.backbones import check_patches
from sagnet_rp.models.probe import Probe
from sagnet_rp.training.ending import finish
from sagnet_rp.training.feature_steps import train_on_features
from sagnet_rp.training.frozen import Frozen
from sagnet_rp.training.plan import RunPlan


def probe(plan: RunPlan) -> None:
    """It keeps no checkpoint: a stopped run goes on from the features that are cached."""
    started, settings, split, folder = time.monotonic(), plan.settings, plan.split, plan.folder
    if plan.algorithm.takes("backbone"):
        raise UserError(
            "algorithm: it needs the backbone, and with model.tuning probe there are only the pooled features"
        )
    torch.manual_seed(settings.seed)
    frozen = Frozen(settings, plan.dataset.classes, plan.device)
    check_patches(frozen.model.backbone, settings.data.size)
    start, precision = frozen.start, frozen.features.precision
    used = [sample for part in (split.train, split.val, split.target) for sample in members_of(part)]
    with plan.writing(), naming_all_broken(used, settings.data):
        if folder.result.exists():  # another process finished it meanwhile
            return
        notice(f"Probing into {folder.path} on {describe(plan.device)}, {precision}, with the {split.kind} split.")
        examples, val = frozen.examples(split.train, views=True), frozen.examples(split.val)
        choice = frozen.choose(examples, val)
        solver = Probe(examples, len(frozen.classes), start, settings.data.balance_classes)
        fitted: dict[str, Any] = {"selected_step": 0}
        if takes_steps(plan):
            classifier, fitted["selected_step"] = train_on_features(plan, examples, val, solver, choice.penalty)
        else:
            classifier = solver.fit(choice.penalty)
            fitted["selection"] = "leave_one_source_out" if len(split.train) > 1 else "source_validation"
        if start and settings.model.blend:
            first = solver.space.folded(solver.space.weight, solver.space.bias)
            for fitted_part, first_part in zip(classifier.parameters(), first.parameters(), strict=True):
                fitted_part.data.lerp_(first_part.data, settings.model.blend)
        frozen.classifier.load_state_dict(classifier.state_dict())
        frozen.model.save(folder.selected)
        scores = {f"{penalty:g}": score for penalty, score in choice.scores.items()}
        fitted |= {"precision": precision, "probe": {"penalty": choice.penalty, "scores": scores}}
        logits = frozen.logits(split.val), frozen.logits(split.target)
        finish(plan, frozen.model, *logits, lambda: time.monotonic() - started, **fitted)


def takes_steps(plan: RunPlan) -> bool:
    """Whether the run asks for more than the logistic regression that L-BFGS solves."""
    settings = plan.settings
    extras = settings.layers, settings.optimizer.sam, settings.model.label_smoothing, settings.average.kind != "none"
    return plan.algorithm.kind is not ERM or any(extras)
