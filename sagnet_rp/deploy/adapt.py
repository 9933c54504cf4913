"""Fitting a trained model to unlabelled images of a new site, with no source data and no training."""

import shutil
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sagnet_rp.datasets.benchmarks import is_at_hand
from sagnet_rp.datasets.splits import Split
from sagnet_rp.deploy.run_data import Paths, StrPath, calibration_of, images_in, open_run_data
from sagnet_rp.errors import UserError
from sagnet_rp.evaluation.predictions import Predictions, confusion_matrix, labels_of, result_scores
from sagnet_rp.files.cache import content_hashes
from sagnet_rp.files.writing import atomic, write_json
from sagnet_rp.hardware import pick_device
from sagnet_rp.models.classifier import Classifier
from sagnet_rp.runs.provenance import Provenance, images_of
from sagnet_rp.runs.result import read_result
from sagnet_rp.runs.run import RunFolder, save_model
from sagnet_rp.settings.data import EvaluationData
from sagnet_rp.training.test_time import fit_to_images


@dataclass(frozen=True)
class Adaptation:
    out: Path
    pictures: int
    """The different images that were used."""
    changed: int
    """How many of them have another label now."""
    labels_before: dict[str, int]
    labels_after: dict[str, int]
    steps: list[str]
    """What was done, in words."""
    left_out: list[str]
    """One line for each file that is unreadable, blank or noise."""
    target_accuracy: dict[str, float]
    """Of the run's labelled targets, where the images covered them. It is measured last, and decides nothing."""


@torch.inference_mode(False)
def adapt(run: StrPath, *paths: Paths, out: StrPath, device: str = "auto") -> Adaptation:
    """Write a new run to `out`, whose model is that of `run` fitted to the images in `paths`, files or folders."""
    folder, out = RunFolder.of(run), Path(out).expanduser()
    model = folder.model(pick_device(device))
    if not folder.result.exists():
        raise UserError(f"{folder.path} has no result.json: adapt takes a finished run")
    result = read_result(folder.result)
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UserError(f"{out} exists: choose another --out")
    files, calibration = images_in(paths), calibration_of(folder, model)

    # In the order of their hashes, images are shuffled, and their names and folders decide nothing.
    by_hash = {digest or str(file): file for digest, file in zip(content_hashes(files), files, strict=True)}
    settings = folder.settings()
    frozen_norm = settings.model.freeze_norm or settings.model.tuning == "probe"
    fit = fit_to_images(model, [by_hash[digest] for digest in sorted(by_hash)], calibration, frozen_norm)
    before, after = fit.before[fit.used], fit.after[fit.used]
    counts = (table.predicted.bincount(minlength=len(model.classes)).tolist() for table in (before, after))
    labels_before, labels_after = (dict(zip(model.classes, row, strict=True)) for row in counts)
    used, changed = Split({}, {}, {}, "", unlabelled=[*after.samples]), int((before.predicted != after.predicted).sum())

    scores = result_scores({}, _target_confusions(folder, model, fit.after))
    roles = {name: result.target_roles.get(name, "held out") for name in scores["target_accuracy"]}
    record = {"pictures": len(after.samples), "changed": changed, "left_out": len(fit.left_out), "steps": fit.steps}
    changes = {key: value for key, value in scores.items() if key.startswith("target")} | {
        "targets": list(roles),
        "target_roles": {name: "after adapting" if role == "held out" else role for name, role in roles.items()},
        "adaptation": _lineage(result.adaptation) | record,
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
    }
    with atomic(out.resolve()) as partial:
        new = RunFolder(partial)
        save_model(model, folder.provenance() | Provenance.of(used, images_of(used, settings.data)), new.selected)
        _carry_over(folder, new)
        if calibration:
            calibration.model_copy(update={"inherited": True}).save(partial)
        write_json(new.result, result.model_dump() | changes)
    done = changed, labels_before, labels_after, fit.steps, fit.left_out
    return Adaptation(out, len(after.samples), *done, scores["target_accuracy"])


def _lineage(earlier: dict[str, Any] | None) -> dict[str, Any]:
    """The labels that training learnt, and its teacher, still bear on the new run's scores."""
    if not earlier:
        return {"kind": "adapt"}
    kind = earlier["kind"] if earlier["kind"].endswith("adapt") else f"{earlier['kind']}+adapt"
    return {"kind": kind, "earlier": earlier} | {key: earlier[key] for key in ("labelled", "teacher") if key in earlier}


def _target_confusions(folder: RunFolder, model: Classifier, seen: Predictions) -> dict[str, Tensor]:
    """For the run's targets that are at hand, and all of whose images were `seen`."""
    try:
        data = open_run_data(folder, EvaluationData()) if is_at_hand(folder.settings().data) else None
    except (UserError, OSError):  # adapting needs none of the run's data
        return {}
    predicted = dict(zip(content_hashes([sample.path for sample in seen.samples]), seen.predicted, strict=True))
    confusions = {}
    for domain, samples in data.audit.split.target.items() if data and data.is_own else ():
        if predicted.keys() >= set(hashes := content_hashes([sample.path for sample in samples])):
            answers, labels = torch.stack([predicted[key] for key in hashes]), labels_of(samples, model.classes)
            confusions[domain] = confusion_matrix(answers, labels, len(model.classes))
    return confusions


def _carry_over(old: RunFolder, new: RunFolder) -> None:
    """How the model was trained. Permissions stay behind, as the old run may be read-only."""
    for path in (old.record, old.config, *(old.path / "tensorboard").glob("events.*")):
        if path.is_file():
            copy = new.path / path.relative_to(old.path)
            copy.parent.mkdir(exist_ok=True)
            shutil.copyfile(path, copy)
