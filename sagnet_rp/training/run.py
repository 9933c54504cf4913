"""One training run, from settings to `result.json`."""

import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext

import torch
from pytorch_lightning import Callback

from sagnet_rp.data.batches import TrainingBatches
from sagnet_rp.files.progress import notice
from sagnet_rp.files.tensors import load_tensors
from sagnet_rp.hardware import describe, pick_precision
from sagnet_rp.models.classifier import Classifier, load_model
from sagnet_rp.settings.train import TrainSettings
from sagnet_rp.training.adaptation.guests import GuestBatches
from sagnet_rp.training.callbacks.board import TrainingBoard
from sagnet_rp.training.callbacks.selection import Selection, make_average
from sagnet_rp.training.callbacks.steps import ResumePoint
from sagnet_rp.training.callbacks.watch import FiniteGuard, StepProgress
from sagnet_rp.training.doubts import doubts_before
from sagnet_rp.training.ending import finish
from sagnet_rp.training.feed import TrainingData
from sagnet_rp.training.guard import holding
from sagnet_rp.training.plan import RunPlan
from sagnet_rp.training.probing import probe
from sagnet_rp.training.run_folder import RunResult, read_result
from sagnet_rp.training.scoring import logits_by_domain, quick_logits
from sagnet_rp.training.stylized import batch_stylizer
from sagnet_rp.training.trainer import fit, make_trainer

Watchers = Callable[[TrainSettings, Classifier], Sequence[Callback]]
"""Makes callbacks that look at the model while it trains, and change nothing."""


def run_plan(plan: RunPlan, watchers: Watchers | None = None) -> RunResult:
    """Train, resume, or give a finished run's stored result. Under DDP, all processes but the first exit here."""
    plan.folder.check(plan.settings, plan.inputs)
    if plan.folder.result.exists():
        notice(f"{plan.folder.path} is finished; this is its stored result.")
        if plan.folder.last.exists() and not plan.folder.selected.exists():
            _restore_model(plan)
    else:
        for doubt in doubts_before(plan.settings):
            notice(f"warning: {doubt}.")
        with torch.random.fork_rng(devices=[]):
            if plan.settings.model.tuning == "probe":
                probe(plan)
            else:
                _fit_and_score(plan, watchers)
    return read_result(plan.folder.result)


def _fit_and_score(plan: RunPlan, watchers: Watchers | None) -> None:
    settings, folder, split = plan.settings, plan.folder, plan.split
    resume = ResumePoint(folder.last, settings.trainer.save_every, time.monotonic())
    precision = pick_precision(settings.trainer.precision, plan.device, scaled=True)
    stylize = batch_stylizer(settings.data.augment, settings.seed, precision)
    module, model = plan.build()
    batches = TrainingBatches(plan.dataset, split, settings.data, model.preprocessing, settings.seed, stylize)
    guests = GuestBatches(plan.new_pictures, batches, plan.dataset, plan.device) if plan.new_pictures else None
    average = make_average(model.backbone, settings, batches)
    selection = Selection(model, split.val, settings, average)
    callbacks: list[Callback | None] = [
        FiniteGuard(),
        StepProgress(f"Training {settings.method}" + " (demo)" * (settings.data.name == "demo")),
        TrainingBoard(list(split.train), model.preprocessing, settings.trainer.log_every),
        average,
        selection,
        *(watchers(settings, model) if watchers else ()),
        resume,
    ]
    trainer = make_trainer(settings.trainer, plan.device, precision, folder.path, [*filter(None, callbacks)])

    with plan.writing() if trainer.is_global_zero else nullcontext():
        if folder.result.exists():  # another process finished it meanwhile
            return
        checkpoint = folder.last if folder.last.exists() else None
        if trainer.is_global_zero:
            verb = "Resuming" if checkpoint else "Training into"
            notice(f"{verb} {folder.path} on {describe(plan.device)}, {precision}, with the {split.kind} split.")
        fit(trainer, module, TrainingData(batches, guests), checkpoint)
        if not trainer.is_global_zero:
            raise SystemExit(0)

        _save_model(plan, model, selection.best["weights"])
        saved = load_model(folder.selected)
        finish(
            plan,
            saved,
            logits_by_domain(saved, split.val, plan.device),
            quick_logits(saved, split.target, plan.device, precision),
            lambda: resume.seconds,
            selected_step=selection.best["step"],
            precision=precision,
            clipped_share=module.adversary.clipped_share if module.adversary else None,
        )


def _restore_model(plan: RunPlan) -> None:
    """The checkpoint that a run resumes from holds the chosen weights too."""
    with torch.random.fork_rng(devices=[]), holding(plan.folder.path):
        _, model = plan.build()
        _save_model(plan, model, load_tensors(plan.folder.last)["callbacks"][Selection.__qualname__]["weights"])
    notice(f"Restored {plan.folder.selected} from {plan.folder.last.name}.")


def _save_model(plan: RunPlan, model: Classifier, weights: dict[str, torch.Tensor]) -> None:
    model.backbone.load_state_dict(weights)
    model.save(plan.folder.selected)
