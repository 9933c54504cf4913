"""Every run: open the data, split it, build the model, apply the stages, predict the targets, write the folder."""

import platform
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version

import torch
from torch import Tensor

from sagnet_rp import __version__
from sagnet_rp.datasets.splits import members_of
from sagnet_rp.errors import first_few
from sagnet_rp.evaluation.calibration import calibrate
from sagnet_rp.evaluation.predictions import (
    Predictions,
    domain_scores,
    is_near_chance,
    predictions_of,
    result_scores,
    unseen_scores,
)
from sagnet_rp.files.progress import notice
from sagnet_rp.files.writing import write_json
from sagnet_rp.hardware import describe
from sagnet_rp.loading.preprocessing import Preprocessing
from sagnet_rp.models.backbones import check_patches, start_backbone, weight_tag
from sagnet_rp.models.classifier import Classifier
from sagnet_rp.models.open_clip_names import timm_name
from sagnet_rp.runs.result import RunResult, counts_in_words, read_result
from sagnet_rp.runs.run import holding, save_model
from sagnet_rp.settings.loading import Tree
from sagnet_rp.settings.train import TrainSettings
from sagnet_rp.training.adaptation import adaptation_record
from sagnet_rp.training.fine_tuning import FineTuning, Watchers
from sagnet_rp.training.plan import RunPlan, Setup, Stage
from sagnet_rp.training.probe import ClassNames, LinearProbe

LIBRARIES = ("torch", "torchvision", "pytorch-lightning", "timm", "numpy", "pillow")
FROZEN_NORM_RATE = 4e-4  # with Adam, DomainBed searches up to 3.2e-4, and a run at 1e-3 has collapsed
VIT_RATE = 2e-4  # DINOv2 has collapsed at 5e-4
ONE_CLASS = 0.98
MANY_COPIES = 0.05  # of a published list


class _FinishedMeanwhile(Exception):
    """Another process has finished the run."""


def stages_of(setup: Setup, claim: Callable[[], None], watchers: Watchers | None = None) -> list[Stage]:
    model = setup.settings.model
    stages: list[Stage] = [ClassNames(setup, claim)] if model.text.enabled else []
    if model.starts_with_probe:
        stages.append(LinearProbe(setup, claim))
    if not model.is_frozen:
        stages.append(FineTuning(setup, claim, watchers))
    return stages


def start_model(settings: TrainSettings, classes: Sequence[str]) -> Classifier:
    """Seeds torch's generator."""
    torch.manual_seed(settings.seed)
    start = start_backbone(settings.model, classes, settings.data.size)
    preprocessing = Preprocessing.from_settings(settings.data, start.backbone.pretrained_cfg)
    model = Classifier(timm_name(settings.model.backbone), start.backbone, classes, preprocessing, start.imagenet_head)
    model.is_fitted = bool(start.kept)
    return model


@torch.inference_mode(False)
def run_plan(plan: RunPlan, watchers: Watchers | None = None) -> RunResult:
    """Train, resume, or give a finished run's stored result. A lost model is made again from the last checkpoint."""
    plan.check()
    folder, was_finished = plan.folder, plan.folder.result.exists()
    if was_finished:
        notice(f"{folder.path} is finished; this is its stored result.")
        if folder.selected.exists() or not folder.last.exists():
            return read_result(folder.result)
    for line in [
        *(f"warning: {text}." for text in warnings_before(plan.settings)),
        *counts_in_words(plan.scored.left_out, {}),
    ]:
        notice(line)
    with torch.random.fork_rng(devices=[]), ExitStack() as held, suppress(_FinishedMeanwhile):

        @cache
        def claim() -> None:
            held.enter_context(holding(folder.path))
            plan.check()
            if folder.result.exists() and not was_finished:
                raise _FinishedMeanwhile
            if not was_finished:
                folder.write_record(plan.settings, plan.inputs)

        was = torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()
        if plan.settings.trainer.deterministic:  # which Lightning turns on for the whole process
            held.callback(torch.use_deterministic_algorithms, was[0], warn_only=was[1])
        stages, model = stages_of(plan, claim, watchers), start_model(plan.settings, plan.split.classes)
        if not folder.last.exists():
            check_patches(model.backbone, plan.settings.data.size)
        for logger in plan.loggers:
            logger.log_hyperparams({name: str(value) for name, value in plan.settings.protocol().items()})
        for stage in stages:
            model = stage(model, plan.split.only(*stage.parts))
        claim()
        save_model(model, plan.provenance, folder.selected)
        if was_finished:
            notice(f"Restored {folder.selected} from {folder.last.name}.")
        else:
            write_json(folder.result, (result := _result(plan, model, stages[-1])).model_dump())
            shutil.rmtree(folder.steps, ignore_errors=True)
            for logger in plan.loggers:
                scores = {f"target_accuracy/{name}": share for name, share in result.target_accuracy.items()}
                logger.log_metrics(
                    scores | {f"chosen/{name}": share for name, share in result.val_scores.items()},
                    result.selected_step,
                )
                logger.finalize("success")
    return read_result(folder.result)


def _result(plan: RunPlan, model: Classifier, last: Stage) -> RunResult:
    """The only place where a run's model meets the targets' labels: after the choice is made and saved."""
    settings, split, audit = plan.settings, plan.split, plan.scored
    val, target = (predictions_of(model, members_of(part), "Scoring") for part in (split.val, split.target))
    if val.samples:
        calibrate(model, val).save(plan.folder.path)
    is_adapted = any(met.use in ("labelled", "unlabelled") for met in plan.provenance.images.values())
    warnings = warnings_before(settings) + warnings_after(val.tallies(), model.classes, settings.model.is_frozen)
    if many := [
        name for name, count in audit.copies.items() if count > MANY_COPIES * len((split.val | split.target)[name])
    ]:
        warnings.append(
            f"Over {MANY_COPIES:.0%} of the scored images of {first_few(many)} are copies of training images"
        )
    known: Tree = {
        "method": settings.method,
        "sources": list(split.train),
        "targets": list(split.target),
        "seed": settings.seed,
        "classes": model.classes,
        "selection": settings.selection.rule,
        "selection_metric": settings.selection.metric,
        "target_roles": audit.roles,
        "left_out": audit.left_out,
        "copies": audit.copies,
        "clipped_share": None,
        "weights": weight_tag(settings.model),
        "split": split.kind,
        "inputs": plan.inputs,
        "settings": settings.protocol(),
        "versions": {"sagnet-rp": __version__, "python": platform.python_version()}
        | {name: version(name) for name in LIBRARIES},
        "hardware": describe(plan.device),
        "seconds": round(time.monotonic() - last.started, 1),
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        "adaptation": adaptation_record(split, plan.teacher) | unseen_scores(target, audit.unseen)
        if is_adapted
        else None,
        "dataset": settings.data.name or plan.dataset.root.resolve().name,
        "last_step": _last_step(plan, last, model, target) if split.kind == "domainbed" else None,
        "steps": {step: _target_scores(predictions_of(one, target.samples)) for step, one in last.steps},
        "broken_files": plan.broken,
        "warnings": warnings,
    }
    return RunResult(**known | result_scores(val.tallies(), target.tallies()) | last.facts)


def _last_step(plan: RunPlan, last: Stage, chosen: Classifier, target: Predictions) -> Tree:
    """What DomainBed's oracle needs: the last model's scores on the targets, and on the fifth of each that is set
    aside.
    """
    scored = {*target.samples}
    aside = [one for name in plan.split.target for one in plan.dataset.by_domain[name] if one not in scored]
    is_chosen = not last.last or last.facts["selected_step"] == plan.settings.trainer.max_steps
    model = last.last() if last.last and not is_chosen else chosen
    tables = {"target": target if is_chosen else predictions_of(model, target.samples, "Scoring the last step")}
    tables["aside"] = predictions_of(model, aside, "Scoring the last step")
    return {part: _target_scores(table) for part, table in tables.items()}


def _target_scores(table: Predictions) -> Tree:
    return {domain: domain_scores(counts) for domain, counts in table.tallies().items()}


def warnings_before(settings: TrainSettings) -> list[str]:
    optimizer, model, adaptation, found = settings.optimizer, settings.model, settings.adaptation, []
    if model.freeze_norm and optimizer.name != "sgd" and optimizer.lr > FROZEN_NORM_RATE:
        found.append(
            f"model.freeze_norm with {optimizer.name} at a rate of {optimizer.lr:g} can collapse to chance. "
            "Set --optimizer.lr 5e-5, as DomainBed does, or --model.freeze_norm false"
        )
    is_vit = (
        model.backbone.lower().startswith("vit") and model.weights == "pretrained" and model.tuning in ("full", "lp_ft")
    )
    if is_vit and optimizer.name != "sgd" and optimizer.lr > VIT_RATE:
        found.append(
            f"Fine-tuning a pretrained ViT at a rate of {optimizer.lr:g} can collapse to chance. "
            "Leave --optimizer.lr out, and it gets a transformer's rate"
        )
    learns = model.sr.enabled or model.adversary.weight or settings.layers
    if adaptation and not (learns or adaptation.teacher or adaptation.labelled or adaptation.shots):
        found.append("Without SR, the adversary or a teacher, unlabelled images change batch-norm statistics alone")
    return found


def warnings_after(val: Mapping[str, Tensor], classes: Sequence[str], frozen: bool = False) -> list[str]:
    """From the sources' tallies."""
    if not val:
        return []
    counts = sum(val.values())
    assert isinstance(counts, Tensor)
    present, predicted = int(counts[1].count_nonzero()), counts[2] / counts[2].sum()
    balanced, chance = domain_scores(counts)["balanced_accuracy"], 1 / present
    if present == 1 or not is_near_chance(balanced, chance):
        return []
    found = f"its balanced accuracy is {100 * balanced:.1f}%, where guessing gives {100 * chance:.1f}%"
    if predicted.max() >= ONE_CLASS:
        favourite = classes[int(predicted.argmax())]
        found = f"it predicts one class, {favourite!r}, for {predicted.max():.0%} of the images"
    advice = "the tuning lora, or more images" if frozen else "a lower --optimizer.lr or more steps"
    return [f"The model is near chance on validation: {found}. Try {advice}"]
