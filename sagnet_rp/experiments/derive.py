"""`derive`: a new row of a table, made by a stage from finished runs."""

import dataclasses
import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Any

import torch

from sagnet_rp.adaptation.batch_norm import shuffled
from sagnet_rp.adaptation.diwa import DiWA
from sagnet_rp.adaptation.tent import Tent
from sagnet_rp.adaptation.to_site import Adapt, SiteFit
from sagnet_rp.datasets.dataset import plain_name
from sagnet_rp.datasets.labels import Paths, StrPath, as_paths
from sagnet_rp.datasets.splits import Split, members_of
from sagnet_rp.deploy.run_data import open_run_data
from sagnet_rp.errors import UserError, first_few
from sagnet_rp.evaluation.calibration import read_calibration
from sagnet_rp.evaluation.predictions import calibrate, predictions_of, result_scores
from sagnet_rp.experiments.one_run import Run
from sagnet_rp.hardware import pick_device
from sagnet_rp.layers.plugin import blamed
from sagnet_rp.models.classifier import Classifier
from sagnet_rp.runs.derived import derived_result, finished_result, require_empty, save_derived, with_lineage
from sagnet_rp.runs.held_out import ScoredSplit
from sagnet_rp.runs.provenance import Provenance, images_of
from sagnet_rp.runs.result import RunResult
from sagnet_rp.runs.run import RunFolder
from sagnet_rp.runs.stage import Stage
from sagnet_rp.settings.data import EvaluationData
from sagnet_rp.settings.loading import Tree
from sagnet_rp.sites.site import read_sites
from sagnet_rp.training.pipeline import source_statistics

STAGES: dict[str, type[Stage]] = {"adapt": Adapt, "tent": Tent, "diwa": DiWA}
PARTS = ("train", "val", "unlabelled", "labelled")


@torch.inference_mode(False)
def derive(
    parents: Paths,
    stage: Stage | type[Stage] | str,
    *,
    out: StrPath,
    name: str | None = None,
    target: str | None = None,
    device: str = "auto",
) -> Run:
    """Run a stage on finished runs, score its model on their targets, and write it to `out` as a run.

    Args:
        parents: One run, or several with the same sources and targets. The new run inherits all their provenance.
        stage: A `Stage`, its class, or one of adapt, tent and diwa.
        out: The new run's folder. Beside the parents, `report` puts it in their table.
        name: Its row's name, by default the first parent's and the stage's, as in erm+tent.
        target: The one of the parents' targets to score. A stage that sees the target's images gets only this one's.
        device: auto, cpu, cuda or cuda:N.
    """
    stage = _as_stage(stage)
    out = Path(out).expanduser()
    started = time.monotonic()
    folders = [RunFolder.of(path) for path in as_paths([parents])]
    first = _common_result(folders)
    require_empty(out)
    settings = folders[0].settings().data
    earlier = reduce(or_, (folder.provenance() for folder in folders))
    split = _split_for(folders[0], first, earlier, stage, target)
    given = split.only(*stage.parts)

    with torch.random.fork_rng(devices=[]), blamed(type(stage), type(stage).__name__):
        torch.manual_seed(first.seed)
        model = stage.start([folder.model_to_adapt(pick_device(device)) for folder in folders])
        statistics = model.statistics
        if type(stage) not in STAGES.values():
            model.encoder = None  # a user's stage may change the backbone, whose features the cache holds
        model, record = _checked(stage(model, given), stage)
    if model.statistics is statistics:
        model.statistics = source_statistics(model, split.train)
        model.unadapted = None

    images = images_of(split, settings)
    provenance = earlier | Provenance.of(given, images)
    scored = ScoredSplit.of(split, provenance, images)
    val = predictions_of(model, members_of(scored.split.val), "Scoring")
    calibration = calibrate(model, val) if val.samples else None
    if given.unlabelled and (inherited := read_calibration(folders[0].path)):
        calibration = inherited.model_copy(update={"inherited": True})
    changes = result_scores(val, predictions_of(model, members_of(scored.split.target), "Scoring"), calibration)
    changes |= {"targets": list(split.target), "target_roles": scored.roles}
    changes["seconds"] = round(time.monotonic() - started, 1)

    word = type(stage).__name__.lower()
    if given.unlabelled:
        changes["adaptation"] = with_lineage(first.adaptation, word) | {"pictures": len(given.unlabelled)}
    result = derived_result(folders, name or f"{first.method}+{word}", _description(stage), record, changes)
    result.settings["sweep.domains"] = first.settings.get("sweep.domains") or sorted({*first.sources, *first.targets})
    sites = read_sites(*(folder.path for folder in folders))
    save_derived(folders[0], model, provenance, calibration, result, sites, out)
    return Run(**dict(result), folder=out)


def _as_stage(given: object) -> Stage:
    stage = STAGES.get(given, given) if isinstance(given, str) else given
    stage = stage() if isinstance(stage, type) and issubclass(stage, Stage) else stage
    if not isinstance(stage, Stage):
        raise UserError(f"{given!r} is no stage: give a subclass of sagnet_rp.Stage, or one of {', '.join(STAGES)}")
    if unknown := [part for part in stage.parts if part not in PARTS]:
        raise UserError(f"{type(stage).__name__}.parts: a stage cannot have {unknown[0]!r}; choose from {PARTS}")
    return stage


def _common_result(folders: Sequence[RunFolder]) -> RunResult:
    """Return the first run's result, and refuse runs of other classes, domains or data."""
    if not folders:
        raise UserError("derive needs at least one finished run")
    first, *others = map(finished_result, folders)
    for folder, other in zip(folders[1:], others, strict=True):
        differing = [key for key in ("classes", "sources", "targets") if getattr(first, key) != getattr(other, key)]
        if differing or first.inputs["data"] != other.inputs["data"]:
            raise UserError(f"{folder.path} and {folders[0].path} have different {(differing or ['data'])[0]}")
    return first


def _split_for(folder: RunFolder, result: RunResult, earlier: Provenance, stage: Stage, target: str | None) -> Split:
    """Return the parent's split, with the images of its target as the unlabelled ones."""
    data = open_run_data(folder, EvaluationData(), earlier)
    if not data.is_own:
        raise UserError(f"{data.dataset.root} no longer has the images that {folder.path} was trained and scored on")
    split = data.scored.split
    names = [plain_name(target)] if target else result.targets
    if unknown := [name for name in names if name not in split.target or data.scored.roles[name] == "trained on"]:
        raise UserError(f"{folder.path} has no target {unknown[0]!r}; it has {first_few(result.targets) or 'none'}")
    split = replace(split, target={name: split.target[name] for name in names})
    if "unlabelled" not in stage.parts:
        return split
    if len(names) != 1:
        advice = f"Give target= one of {first_few(names)}" if names else "Give a site's images to `adapt` instead"
        raise UserError(f"this stage sees the images of one target, and {folder.path} has {len(names)}. {advice}")

    unlabelled = shuffled(members_of(split.target))
    return replace(split, unlabelled=[sample._replace(label="") for sample in unlabelled])


def _checked(returned: Any, stage: Stage) -> tuple[Classifier, Tree]:
    """Return a stage's model in evaluation mode, and its record as plain values."""
    if not (isinstance(returned, tuple) and len(returned) == 2 and isinstance(returned[0], Classifier)):
        raise UserError(f"{type(stage).__name__} must return the model and a record, such as `return model, {{}}`")
    model, record = returned
    if isinstance(record, SiteFit):
        record = record.record()
    elif dataclasses.is_dataclass(record) and not isinstance(record, type):
        record = dataclasses.asdict(record)
    record = record if isinstance(record, Mapping) else {"value": record}
    return model.eval(), json.loads(json.dumps(record, default=str))


def _description(stage: Stage) -> str:
    """Return the stage's class with its plain settings, which keeps the rows of different settings apart."""
    plain = {name: value for name, value in vars(stage).items() if isinstance(value, int | float | str | Mapping)}
    settings = ", ".join(f"{name}={value!r}" for name, value in plain.items() if value not in ("", {}))
    return f"{type(stage).__name__}({settings})" if settings else type(stage).__name__
