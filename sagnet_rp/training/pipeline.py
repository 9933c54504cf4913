"""Every run: open the data, split it, build the model, apply the stages, predict the targets, write the folder."""

import platform
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version

import torch

from sagnet_rp import __version__
from sagnet_rp.datasets.splits import ByDomain, Split, even_sample, members_of
from sagnet_rp.evaluation.predictions import (
    Predictions,
    calibrate,
    domains_of,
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
from sagnet_rp.models.statistics import ClassStatistics, class_statistics
from sagnet_rp.runs.result import RunResult, counts_in_words, read_result
from sagnet_rp.runs.run import holding, save_model
from sagnet_rp.settings.loading import Tree
from sagnet_rp.settings.train import TrainSettings
from sagnet_rp.sites.site import inherit_sites
from sagnet_rp.training.fine_tuning import FineTuning, Watchers
from sagnet_rp.training.plan import RunPlan
from sagnet_rp.training.probe import ClassNames, LinearProbe
from sagnet_rp.training.setup import Setup, Training, TrainingStage
from sagnet_rp.training.target import adaptation_record
from sagnet_rp.training.warnings import warnings_after, warnings_before, warnings_of_copies

LIBRARIES = ("torch", "torchvision", "pytorch-lightning", "timm", "numpy", "pillow")
MEASURED, MEASURED_IN_CACHE = 320, 10_000
"""About how many training images give a model's class statistics: through the network, and from cached features."""


class _FinishedMeanwhile(Exception):
    """Another process has finished the run."""


def start_model(settings: TrainSettings, classes: Sequence[str]) -> Classifier:
    """Seed torch's generator, and return the model before any training."""
    torch.manual_seed(settings.seed)
    start = start_backbone(settings.model, classes, settings.data.size)
    preprocessing = Preprocessing.from_settings(settings.data, start.backbone.pretrained_cfg)
    model = Classifier(timm_name(settings.model.backbone), start.backbone, classes, preprocessing, start.imagenet_head)
    model.is_fitted = bool(start.kept)
    return model


def stages_of(setup: Setup, claim: Callable[[], None], watchers: Watchers | None = None) -> list[TrainingStage]:
    model = setup.settings.model
    stages: list[TrainingStage] = []
    if model.text.enabled:
        stages.append(ClassNames(setup, claim))
    if model.starts_with_probe:
        stages.append(LinearProbe(setup, claim))
    if not model.is_frozen:
        stages.append(FineTuning(setup, claim, watchers=watchers))
    return stages


def fit_model(
    setup: Setup, split: Split, claim: Callable[[], None] = lambda: None, watchers: Watchers | None = None
) -> tuple[Classifier, Training]:
    """Return the model that the run's stages make of this split, and the last stage's record."""
    settings = setup.settings
    stages = stages_of(setup, claim, watchers)
    model = start_model(settings, split.classes)
    if not setup.folder.last.exists():
        check_patches(model.backbone, settings.data.size)
    for stage in stages:
        model, training = stage(model, split.only(*stage.parts))
    model.has_frozen_norm = settings.model.has_frozen_norm
    if settings.model.tuning != "zero_shot":
        model.statistics = source_statistics(model, split.train)
    return model, training


def source_statistics(model: Classifier, sources: ByDomain) -> ClassStatistics | None:
    """Return the class statistics that adapting starts from, or None if some class has no training image."""
    samples = even_sample(members_of(sources), MEASURED_IN_CACHE if model.encoder else MEASURED)
    if len({sample.label for sample in samples}) < len(model.classes):
        return None
    table = predictions_of(model, samples, "Measuring the sources", features=True)
    return class_statistics(table.each_view, table.labels, domains_of(samples), len(model.classes))


@torch.inference_mode(False)
def run_plan(plan: RunPlan, watchers: Watchers | None = None) -> RunResult:
    """Train, resume, or return a finished run's stored result. A lost model is made again from the last checkpoint."""
    plan.check()
    folder = plan.folder
    was_finished = plan.folder.result.exists()
    if was_finished:
        notice(f"{folder.path} is finished; this is its stored result.")
        if folder.selected.exists() or not folder.last.exists():
            return read_result(folder.result)
    for warning in warnings_before(plan.settings):
        notice(f"warning: {warning}.")
    for line in counts_in_words(plan.scored.left_out, {}):
        notice(line)

    with _own_global_state(plan.settings), ExitStack() as held, suppress(_FinishedMeanwhile):

        @cache
        def claim() -> None:
            held.enter_context(holding(folder.path))
            plan.check()
            if not was_finished:
                if folder.result.exists():
                    raise _FinishedMeanwhile
                folder.write_record(plan.settings, plan.inputs)

        started = time.monotonic()
        for logger in plan.loggers:
            logger.log_hyperparams({name: str(value) for name, value in plan.settings.protocol().items()})
        model, training = fit_model(plan, plan.split, claim, watchers)
        claim()
        save_model(model, plan.provenance, folder.selected)
        if was_finished:
            notice(f"Restored {folder.selected} from {folder.last.name}.")
        else:
            inherit_sites([parent.path for parent in plan.parents], folder.path)
            result = _result(plan, model, training, started)
            write_json(folder.result, result.model_dump())
            shutil.rmtree(folder.steps, ignore_errors=True)
            _log_result(plan, result)
    return read_result(folder.result)


@contextmanager
def _own_global_state(settings: TrainSettings) -> Iterator[None]:
    """Give the caller back its random state, and its choice of deterministic kernels, which Lightning changes."""
    was_deterministic = torch.are_deterministic_algorithms_enabled()
    only_warned = torch.is_deterministic_algorithms_warn_only_enabled()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        if settings.trainer.deterministic:
            torch.use_deterministic_algorithms(was_deterministic, warn_only=only_warned)


def _log_result(plan: RunPlan, result: RunResult) -> None:
    scores = {f"target_accuracy/{name}": share for name, share in result.target_accuracy.items()}
    scores |= {f"chosen/{name}": share for name, share in result.val_scores.items()}
    for logger in plan.loggers:
        logger.log_metrics(scores, result.selected_step)
        logger.finalize("success")


def _result(plan: RunPlan, model: Classifier, training: Training, started: float) -> RunResult:
    """Calibrate and score the model. Only here does it meet the targets' labels, once it is chosen and saved."""
    settings, split, scored = plan.settings, plan.split, plan.scored
    val = predictions_of(model, members_of(split.val), "Scoring")
    target = predictions_of(model, members_of(split.target), "Scoring")
    calibration = calibrate(model, val) if val.samples else None
    if calibration:
        calibration.save(plan.folder.path)

    adaptation = None
    if plan.provenance.has_met_a_new_site:
        adaptation = adaptation_record(split, plan.teacher) | unseen_scores(target, scored.unseen)
    last_step = _last_step(plan, training, model, target) if split.kind == "domainbed" else None
    steps = {step: _target_scores(predictions_of(one, target.samples)) for step, one in training.step_models}
    warnings = warnings_before(settings)
    warnings += warnings_after(val.tallies(), model.classes, settings.model.is_frozen)
    warnings += warnings_of_copies(scored)
    versions = {"sagnet-rp": __version__, "python": platform.python_version()}
    return RunResult(
        **result_scores(val, target, calibration),
        method=settings.method,
        sources=list(split.train),
        targets=list(split.target),
        seed=settings.seed,
        classes=model.classes,
        selection=training.selection,
        selection_metric=settings.selection.metric,
        selected_step=training.selected_step,
        target_roles={**scored.roles},
        left_out=scored.left_out,
        copies=scored.copies,
        clipped_share=training.clipped_share,
        weights=weight_tag(settings.model),
        split=split.kind,
        inputs=plan.inputs,
        settings=settings.protocol(),
        versions=versions | {name: version(name) for name in LIBRARIES},
        hardware=describe(plan.device),
        precision=plan.precision,
        seconds=round(training.earlier_seconds + time.monotonic() - started, 1),
        finished=datetime.now(UTC).isoformat(timespec="seconds"),
        adaptation=adaptation,
        probe=training.probe,
        dataset=settings.data.name or plan.dataset.root.resolve().name,
        last_step=last_step,
        steps=steps,
        broken_files=plan.broken,
        warnings=warnings,
    )


def _last_step(plan: RunPlan, training: Training, chosen: Classifier, target: Predictions) -> Tree:
    """Return what DomainBed's oracle needs: the last model's scores on the targets, and on their unscored fifths."""
    scored = set(target.samples)
    aside = [sample for name in plan.split.target for sample in plan.dataset.by_domain[name] if sample not in scored]
    model = chosen
    if training.last_model:
        model = training.last_model()
        target = predictions_of(model, target.samples, "Scoring the last step")
    aside_table = predictions_of(model, aside, "Scoring the last step")
    return {"target": _target_scores(target), "aside": _target_scores(aside_table)}


def _target_scores(table: Predictions) -> Tree:
    """Return each domain's scores but the calibration error, since such a step has no temperature of its own."""
    scores = {domain: rows.scores() for domain, rows in table.by_domain().items()}
    for own in scores.values():
        del own["calibration_error"]
    return scores
