"""One training run, from settings to `result.json`."""

import platform
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from datetime import UTC, datetime
from importlib.metadata import version

import torch
from pytorch_lightning import Callback

from sagnet_rp import __version__
from sagnet_rp.data.batches import TrainingBatches
from sagnet_rp.files.progress import notice
from sagnet_rp.files.tables import write_json
from sagnet_rp.hardware import describe, pick_precision
from sagnet_rp.models.backbones import weight_tag
from sagnet_rp.models.classifier import Classifier, load_model
from sagnet_rp.settings.train import TrainSettings
from sagnet_rp.training.callbacks.averaging import WeightAverage
from sagnet_rp.training.callbacks.board import TrainingBoard
from sagnet_rp.training.callbacks.selection import Selection
from sagnet_rp.training.callbacks.steps import ResumePoint
from sagnet_rp.training.callbacks.watch import FiniteGuard, StepProgress
from sagnet_rp.training.feed import TrainingData
from sagnet_rp.training.plan import RunPlan
from sagnet_rp.training.run_folder import RunResult, read_result
from sagnet_rp.training.scoring import Confusions, score_domains
from sagnet_rp.training.trainer import fit, make_trainer

LIBRARIES = ("torch", "torchvision", "pytorch-lightning", "timm", "numpy", "pillow")


Watchers = Callable[[TrainSettings, Classifier], Sequence[Callback]]
"""Makes callbacks that look at the model while it trains, and change nothing."""


def run_plan(plan: RunPlan, watchers: Watchers | None = None) -> RunResult:
    """Train, resume, or give a finished run's stored result. Under DDP, all processes but the first exit here."""
    plan.folder.check(plan.settings, plan.inputs)
    if plan.folder.result.exists():
        notice(f"{plan.folder.path} is finished; this is its stored result.")
    else:
        with torch.random.fork_rng(devices=[]):
            _fit_and_score(plan, watchers)
    return read_result(plan.folder.result)


def _fit_and_score(plan: RunPlan, watchers: Watchers | None) -> None:
    settings, folder, split = plan.settings, plan.folder, plan.split
    resume = ResumePoint(folder.last, settings.trainer.save_every, time.monotonic())
    precision = pick_precision(settings.trainer.precision, plan.device, scaled=True)
    module, model = plan.build()
    batches = TrainingBatches(plan.dataset, split, settings.data, model.preprocessing, settings.seed)
    average = WeightAverage(model.backbone, settings, batches) if settings.average.kind != "none" else None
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

    with folder.writing(settings, plan.inputs) if trainer.is_global_zero else nullcontext():
        if folder.result.exists():  # another process finished it meanwhile
            return
        checkpoint = folder.last if folder.last.exists() else None
        if trainer.is_global_zero:
            verb = "Resuming" if checkpoint else "Training into"
            notice(f"{verb} {folder.path} on {describe(plan.device)}, {precision}, with the {split.kind} split.")
        fit(trainer, module, TrainingData(batches), checkpoint)
        if not trainer.is_global_zero:
            raise SystemExit(0)

        model.backbone.load_state_dict(selection.best["weights"])
        model.save(folder.selected)
        result = RunResult(
            method=settings.method,
            sources=list(split.train),
            targets=list(split.target),
            seed=settings.seed,
            selection=settings.selection.rule,
            selection_metric=settings.selection.metric,
            selected_step=selection.best["step"],
            **_score(plan, load_model(folder.selected)).summary(),
            clipped_share=module.adversary.clipped_share if module.adversary else None,
            weights=weight_tag(settings.model),
            split=split.kind,
            inputs=plan.inputs,
            settings=settings.protocol(),
            versions={"sagnet-rp": __version__, "python": platform.python_version()}
            | {name: version(name) for name in LIBRARIES},
            hardware=describe(plan.device),
            precision=precision,
            seconds=round(resume.seconds, 1),
            finished=datetime.now(UTC).isoformat(timespec="seconds"),
        )
        write_json(folder.result, result.model_dump())


def _score(plan: RunPlan, model: Classifier) -> Confusions:
    """The only place where a run's model meets the targets: after the choice is made and saved."""
    val, target = (score_domains(model, domains, plan.device) for domains in (plan.split.val, plan.split.target))
    return Confusions(model.classes, val, target)
