"""Fitting a trained model to a new site, with or without labels, and with no source data."""

import shutil
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from sagnet_rp.datasets.benchmarks import is_at_hand
from sagnet_rp.datasets.dataset import Sample
from sagnet_rp.datasets.identity import identify
from sagnet_rp.datasets.labels import read_labels
from sagnet_rp.datasets.splits import Split
from sagnet_rp.deploy.run_data import Paths, StrPath, calibration_of, images_in, open_run_data
from sagnet_rp.errors import UserError
from sagnet_rp.evaluation.calibration import Calibration
from sagnet_rp.evaluation.predictions import (
    Predictions,
    labels_of,
    predictions_of,
    result_scores,
    summary_scores,
    tally,
)
from sagnet_rp.files.cache import content_hashes
from sagnet_rp.files.writing import atomic, write_json
from sagnet_rp.hardware import pick_device
from sagnet_rp.models.backbones import linear_from
from sagnet_rp.models.classifier import Classifier, plain_weights
from sagnet_rp.models.probe import Examples
from sagnet_rp.runs.certificate import FORECAST
from sagnet_rp.runs.provenance import Provenance, images_of
from sagnet_rp.runs.result import read_result
from sagnet_rp.runs.run import RunFolder, save_model
from sagnet_rp.settings.data import EvaluationData
from sagnet_rp.training.probe import examples_of
from sagnet_rp.training.site import Sources, fit_to_site, refit
from sagnet_rp.training.test_time import SiteImages, fit_to_images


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
def adapt(run: StrPath, *paths: Paths, out: StrPath, labels: StrPath | None = None, device: str = "auto") -> Adaptation:
    """Write a new run to `out`, whose model is that of `run` fitted to the images in `paths`, files or folders.

    `labels` is a CSV of path and label, or a folder of classes, for some images of the same site.
    """
    folder, out = RunFolder.of(run), Path(out).expanduser()
    model = folder.model(pick_device(device))
    if not folder.result.exists():
        raise UserError(f"{folder.path} has no result.json: adapt takes a finished run")
    result = read_result(folder.result)
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UserError(f"{out} exists: choose another --out")
    given = read_labels(Path(labels).expanduser(), model.classes) if labels else []
    files = [*(images_in(paths) if any(paths) or not given else ()), *(Path(sample.path) for sample in given)]
    calibration, settings = calibration_of(folder, model), folder.settings()

    # In the order of their hashes, images are shuffled, and their names and folders decide nothing.
    by_hash = {digest or str(file): file for digest, file in zip(content_hashes(files), files, strict=True)}
    site = SiteImages.of(model, [by_hash[digest] for digest in sorted(by_hash)], calibration)
    labelled = {identity: one for one, identity in identify(given, settings.data).items() if one.label}
    labelled = dict(sorted(labelled.items()))
    model, answers, steps = _fitted(folder, model, site, [*labelled.values()], calibration)
    before, after = site.table[site.used], answers[site.used]
    counts = (table.predicted.bincount(minlength=len(model.classes)).tolist() for table in (before, after))
    labels_before, labels_after = (dict(zip(model.classes, row, strict=True)) for row in counts)
    used, changed = (
        Split({}, {}, {}, "", unlabelled=[*after.samples], labelled=[*labelled.values()]),
        int((before.predicted != after.predicted).sum()),
    )

    provenance = folder.provenance() | Provenance.of(used, images_of(used, settings.data))
    scores = result_scores({}, _target_tallies(folder, model, answers, provenance))
    roles = {name: result.target_roles.get(name, "held out") for name in scores["target_accuracy"]}
    record = {"pictures": len(after.samples), "changed": changed, "left_out": len(site.left_out), "steps": steps}
    lineage = _lineage(result.adaptation, "labels+adapt" if labelled else "adapt")
    changes = {key: value for key, value in scores.items() if key.startswith("target")} | {
        "targets": list(roles),
        "target_roles": {name: "after adapting" if role == "held out" else role for name, role in roles.items()},
        "adaptation": lineage
        | record
        | {"labelled": [*lineage.get("labelled", ()), *(one.content for one in labelled)]},
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
    }
    with atomic(out.resolve()) as partial:
        new = RunFolder(partial)
        save_model(model, provenance, new.selected)
        _carry_over(folder, new)
        if calibration:
            calibration.model_copy(update={"inherited": True}).save(partial)
        write_json(new.result, result.model_dump() | changes)
    done = changed, labels_before, labels_after, steps, site.left_out
    return Adaptation(out, len(after.samples), *done, scores["target_accuracy"])


def _fitted(
    folder: RunFolder, model: Classifier, site: SiteImages, labelled: list[Sample], calibration: Calibration | None
) -> tuple[Classifier, Predictions, list[str]]:
    """The new model, its answers for the site, and what was done."""
    settings, answers = folder.settings(), site.table
    metric, frozen_norm = settings.selection.metric, settings.model.freeze_norm or settings.model.is_frozen
    if folder.features.is_file():
        examples = examples_of(model, {"": labelled}) if labelled else None
        head, steps = fit_to_site(
            _head_of(model), Sources.read(folder.features), answers.features[site.used], examples, metric
        )
    elif not labelled:
        return model, *fit_to_images(model, site, calibration, frozen_norm)
    else:
        known, changed = predictions_of(model, labelled, features=True), folder.model(model.head.weight.device)
        table, steps = fit_to_images(changed, site, calibration, frozen_norm, cautious=False)
        again = predictions_of(changed, labelled, features=True)
        if summary_scores(again.tallies())[metric] >= summary_scores(known.tallies())[metric]:
            model, answers, known = changed, table, again
        else:
            steps = ["Fitting to the images alone did worse on the labels, and was undone."]
        head, more = refit(_head_of(model), Examples(known.features, known.labels, 0 * known.labels), metric)
        steps += more
    model.head.load_state_dict(head.state_dict())
    return model, replace(answers, logits=head(answers.features).detach()), steps


def _head_of(model: Classifier) -> nn.Linear:
    return linear_from(plain_weights(model.head))


def _lineage(earlier: dict[str, Any] | None, kind: str) -> dict[str, Any]:
    """The labels that training learnt, and its teacher, still bear on the new run's scores."""
    if not earlier:
        return {"kind": kind}
    kind = earlier["kind"] if earlier["kind"].endswith(kind) else f"{earlier['kind']}+{kind}"
    return {"kind": kind, "earlier": earlier} | {key: earlier[key] for key in ("labelled", "teacher") if key in earlier}


def _target_tallies(
    folder: RunFolder, model: Classifier, seen: Predictions, provenance: Provenance
) -> dict[str, Tensor]:
    """For the run's targets that are at hand, and all of whose images were `seen`. Labelled ones do not count."""
    try:
        data = open_run_data(folder, EvaluationData(), provenance) if is_at_hand(folder.settings().data) else None
    except (UserError, OSError):  # adapting needs none of the run's data
        return {}
    predicted = dict(zip(content_hashes([sample.path for sample in seen.samples]), seen.predicted, strict=True))
    tallies = {}
    for domain, samples in data.scored.split.target.items() if data and data.is_own else ():
        if (
            data
            and data.scored.roles[domain] != "trained on"
            and predicted.keys() >= set(hashes := content_hashes([sample.path for sample in samples]))
        ):
            answers, labels = torch.stack([predicted[key] for key in hashes]), labels_of(samples, model.classes)
            tallies[domain] = tally(answers, labels, len(model.classes))
    return tallies


def _carry_over(old: RunFolder, new: RunFolder) -> None:
    """How the model was trained. Permissions stay behind, as the old run may be read-only."""
    for path in (
        old.record,
        old.config,
        old.features,
        old.path / FORECAST,
        *(old.path / "tensorboard").glob("events.*"),
    ):
        if path.is_file():
            copy = new.path / path.relative_to(old.path)
            copy.parent.mkdir(exist_ok=True)
            shutil.copyfile(path, copy)
