"""Fitting a trained model to unlabelled pictures of a new site, with no source data and no training."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import compress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sagnet_rp.data.sides import SIDES
from sagnet_rp.deploy.adapted_pictures import picture_hashes, read_adapted, write_adapted
from sagnet_rp.deploy.fitting import fit_to_pictures
from sagnet_rp.deploy.pictures import Paths, StrPath, each_path, find_pictures
from sagnet_rp.deploy.run_data import has_local_data, open_run_data
from sagnet_rp.deploy.trust import calibration_of, folder_of
from sagnet_rp.errors import UserError
from sagnet_rp.files.atomic import atomic
from sagnet_rp.files.tables import write_json
from sagnet_rp.hardware import pick_device
from sagnet_rp.models.classifier import Classifier, load_model
from sagnet_rp.settings.evaluate import EvaluationData
from sagnet_rp.training.run_folder import RunFolder, read_result
from sagnet_rp.training.scores import confusion_matrix
from sagnet_rp.training.scoring import Confusions, labels_of


@dataclass(frozen=True)
class Adaptation:
    out: Path
    pictures: int
    """The different pictures that were used."""
    changed: int
    """How many of them have another label now."""
    labels_before: dict[str, int]
    labels_after: dict[str, int]
    steps: list[str]
    """What was done, in words."""
    left_out: list[str]
    """One line for each file that is unreadable, blank or noise."""
    target_accuracy: dict[str, float]
    """Of the run's labelled targets, where the pictures covered them. It is measured last, and decides nothing."""


def adapt(run: StrPath, *paths: Paths, out: StrPath, device: str = "auto") -> Adaptation:
    """Write a new run to `out`, whose model is that of `run` fitted to the pictures in `paths`, files or folders."""
    folder, out = folder_of(Path(run).expanduser()), Path(out).expanduser()
    model = load_model(folder.require_model()).to(pick_device(device))
    if not folder.result.exists():
        raise UserError(f"{folder.path} has no result.json: adapt takes a finished run")
    result = read_result(folder.result)
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UserError(f"{out} exists: choose another --out")
    files = find_pictures(each_path(paths))
    hashes = dict(zip(files, picture_hashes(files), strict=True))
    calibration = calibration_of(folder, model)

    # In the order of their hashes, pictures are shuffled, and their names and folders decide nothing.
    files = [file for _, file in sorted({digest: file for file, digest in hashes.items()}.items())]
    trained = folder.settings().model
    fit = fit_to_pictures(model, files, calibration, trained.freeze_norm or trained.tuning == "probe")
    before, after = fit.before[fit.used].argmax(1), fit.after[fit.used].argmax(1)
    counts = (labels.bincount(minlength=len(model.classes)).tolist() for labels in (before, after))
    labels_before, labels_after = (dict(zip(model.classes, row, strict=True)) for row in counts)
    changed, left_out = int((before != after).sum()), fit.left_out

    now = dict(zip(map(hashes.__getitem__, fit.files), fit.after, strict=True))
    scores = Confusions(model.classes, {}, _target_confusions(folder, model, now)).summary()
    record = {"pictures": len(after), "changed": changed, "left_out": len(left_out), "steps": fit.steps}
    changes = {key: scores[key] for key in ("target_accuracy", "target_images", "target_scores")} | {
        "targets": list(scores["target_accuracy"]),
        "adaptation": _lineage(result.adaptation) | record,
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
    }
    with atomic(out.resolve()) as partial:
        new = RunFolder(partial)
        model.save(new.selected)
        _carry_over(folder, new)
        if calibration:
            calibration.model_copy(update={"inherited": True}).save(partial)
        if not result.adaptation or result.adaptation["kind"] == "adapt":  # else training saw pictures too
            write_adapted(partial, read_adapted(folder.path) | set(compress(now, fit.used)))
        write_json(new.result, result.model_dump() | changes)
    return Adaptation(
        out, len(after), changed, labels_before, labels_after, fit.steps, left_out, scores["target_accuracy"]
    )


def _lineage(earlier: dict[str, Any] | None) -> dict[str, Any]:
    """The labels that training learnt, and its teacher, still bear on the new run's scores."""
    if not earlier:
        return {"kind": "adapt"}
    kind = earlier["kind"] if earlier["kind"].endswith("adapt") else f"{earlier['kind']}+adapt"
    return {"kind": kind, "earlier": earlier} | {key: earlier[key] for key in ("labelled", "teacher") if key in earlier}


def _target_confusions(folder: RunFolder, model: Classifier, logits: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """For the run's targets that are at hand, and all of whose pictures have `logits` under their hashes."""
    if not has_local_data(folder):
        return {}
    try:
        data = open_run_data(folder, EvaluationData())
        confusions = {}
        for domain, samples in data.target.items() if data.is_own else ():
            hashes = picture_hashes([sample.path for sample in samples])
            if logits.keys() >= set(hashes):
                predicted = torch.stack([logits[digest] for digest in hashes]).argmax(1)
                confusions[domain] = confusion_matrix(predicted, labels_of(samples, model.classes), len(model.classes))
    except (UserError, OSError):  # adapting needs none of the run's data
        return {}
    return confusions


def _carry_over(old: RunFolder, new: RunFolder) -> None:
    """How the model was trained. Permissions stay behind, as the old run may be read-only."""
    for path in (old.record, old.config, old.path / SIDES, *(old.path / "tensorboard").glob("events.*")):
        if path.is_file():
            copy = new.path / path.relative_to(old.path)
            copy.parent.mkdir(exist_ok=True)
            shutil.copyfile(path, copy)
