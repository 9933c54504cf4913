"""Scoring a run's model on labelled images, and writing down what it got wrong."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from sagnet_rp.datasets.splits import members_of
from sagnet_rp.deploy.run_data import StrPath, files_read_by, keep_calibration, open_run_data, unless_read_only
from sagnet_rp.errors import UserError, first_few
from sagnet_rp.evaluation.calibration import calibrate, read_calibration
from sagnet_rp.evaluation.charts import Scored, confusion_figure
from sagnet_rp.evaluation.page import write_page
from sagnet_rp.evaluation.predictions import (
    class_accuracies,
    domain_scores,
    predictions_of,
    result_scores,
    unseen_scores,
)
from sagnet_rp.files.cache import short_hash
from sagnet_rp.files.figures import check_figure, save_figure
from sagnet_rp.files.progress import notice
from sagnet_rp.files.writing import check_outputs, write_csv
from sagnet_rp.hardware import pick_device
from sagnet_rp.runs.certificate import outlook, read_certificate
from sagnet_rp.runs.result import FurtherScores, read_result
from sagnet_rp.runs.run import RunFolder
from sagnet_rp.settings.data import EvaluateSettings
from sagnet_rp.settings.loading import Config, load_settings

if TYPE_CHECKING:
    import pandas

FILES = {"plot": "confusion.png", "predictions": "predictions.csv", "report": "report.html"}
KEPT_ROLES = ("held out", "after adapting")
MARKS = {"predictions": "path,domain,role", "report": "data:image/svg+xml;base64"}


@dataclass
class Evaluation:
    """The first keys are those of `result.json`. Accuracies are fractions, and mappings go by domain."""

    classes: list[str]
    val_accuracy: float | None
    val_scores: dict[str, float]
    source_accuracy: dict[str, float]
    target_accuracy: dict[str, float]
    target_images: dict[str, int]
    target_scores: dict[str, dict[str, float]]
    roles: dict[str, str] = field(default_factory=dict)
    """validation, held out, after adapting, known site, trained on, or unverified."""
    left_out: dict[str, int] = field(default_factory=dict)
    copies: dict[str, int] = field(default_factory=dict)
    images: dict[str, int] = field(default_factory=dict)
    scores: dict[str, dict[str, float]] = field(default_factory=dict)
    class_accuracy: dict[str, dict[str, float | None]] = field(default_factory=dict)
    confusion: dict[str, list[list[int]]] = field(default_factory=dict)
    """Rows are true classes."""
    calibration_error: dict[str, dict[str, float | None]] = field(default_factory=dict)
    """The expected calibration error, `raw` and `calibrated`."""
    unseen_accuracy: dict[str, float] = field(default_factory=dict)
    unseen_images: dict[str, int] = field(default_factory=dict)
    """After adapting: the target images that had no part in it."""
    outlook: str = ""
    """What is known of the accuracy at a new site, in a sentence."""
    plot: Path | None = None
    predictions: Path | None = None
    report: Path | None = None
    kept: Path | None = None
    """The file from which `report` reads these scores, if the run's result does not have them."""

    def to_dataframe(self) -> "pandas.DataFrame":
        """A row for each domain."""
        import pandas

        rows = {
            name: {"role": role, "images": self.images[name], **self.scores[name]} for name, role in self.roles.items()
        }
        return pandas.DataFrame.from_dict(rows, orient="index").rename_axis("domain")


@torch.inference_mode(False)  # the caller's would leave the saliency maps without gradients
def evaluate(
    run: StrPath,
    *configs: Config,
    out: StrPath | None = None,
    plot: StrPath | None = None,
    device: str = "auto",
    **settings: Any,
) -> Evaluation:
    """Score a run on its own split; or, with `data={"root": ..., "target": ...}`, on other data or whole domains.

    `predictions.csv`, `report.html` and `confusion.png` go to `out`. That is by default the run folder for the run's
    own split, and otherwise a folder of their own under `RUN/evaluations`.
    """
    asked, folder = load_settings(EvaluateSettings, *configs, **settings).data, RunFolder(Path(run).expanduser())
    model = folder.model(pick_device(device))
    if asked.broken == "tolerate":
        model.preprocessing, model.encoder = replace(model.preprocessing, tolerate_truncated=True), None
    result = read_result(folder.result) if folder.result.exists() else None
    calibration, data = read_calibration(folder.path), open_run_data(folder, asked)
    audit, split, name = data.scored, data.scored.split, data.dataset.root.resolve().name
    if unknown := {sample.label for sample in members_of(split.val | split.target)} - set(model.classes):
        raise UserError(f"{data.dataset.root} has classes that {run} never learnt: {first_few(sorted(unknown))}")
    named = {key: Path(out).expanduser() / file for key, file in FILES.items()} if out else {}
    named |= {"plot": Path(plot).expanduser()} if plot else {}
    content = folder.inputs()["data"] if data.is_own else short_hash([data.dataset.fingerprint, data.dataset.contents])
    home = folder.path / "evaluations" / short_hash([content, sorted(split.val | split.target), bool(split.val)])
    home = folder.path if data.is_own and not asked.target else home
    paths = {key: home / file for key, file in FILES.items()} | named
    inputs = [*files_read_by(folder), *filter(None, [asked.root]), *(Path(one.path) for one in data.dataset.samples)]
    check_figure(paths["plot"], inputs, folder.path)
    for key, mark in MARKS.items():
        check_outputs([paths[key]], inputs, mark=mark, run=folder.path)

    val, target = (predictions_of(model, members_of(part), "Scoring") for part in (split.val, split.target))
    if split.val and not data.is_own:
        notice(f"{data.dataset.root} has other files than the run had, so these numbers and its split may differ.")
    if split.val and data.is_own and not calibration:
        calibration = keep_calibration(folder, calibrate(model, val))
    roles = dict.fromkeys(split.val, "validation" if data.is_verified else "unverified") | audit.roles
    scored = [
        Scored(domain, roles[domain], table, calibration, audit.left_out.get(domain, 0))
        for domain, table in (val.by_domain() | target.by_domain()).items()
    ]
    summary = result_scores(val.tallies(), target.tallies()) | unseen_scores(target, audit.unseen)
    found = Evaluation(model.classes, roles=roles, left_out=audit.left_out, copies=audit.copies, **summary)
    for one in scored:
        domain, confusion = one.domain, one.table.confusion
        found.images[domain], found.scores[domain] = len(one.table.samples), domain_scores(one.table.tally)
        found.class_accuracy[domain] = dict(zip(model.classes, class_accuracies(one.table.tally), strict=True))
        found.confusion[domain], found.calibration_error[domain] = confusion.tolist(), one.calibration_errors()

    known = result.targets if result and data.is_own else []
    if further := [domain for domain in split.target if domain not in known and roles[domain] in KEPT_ROLES]:
        with unless_read_only(folder.path, "these scores are not kept for `report`"):
            found.kept = FurtherScores(
                data=content,
                data_name=name,
                target_images={domain: found.images[domain] for domain in further},
                target_scores={domain: found.scores[domain] for domain in further},
                finished=datetime.now(UTC).isoformat(timespec="seconds"),
            ).keep(folder.path)

    certificate = read_certificate(folder)
    found.outlook, least = (
        outlook(folder, certificate),
        certificate.promise(0.05).min_confidence if certificate else None,
    )
    targets_first = sorted(scored, key=lambda one: one.domain in split.val)
    panels = {one.title: one.table.confusion.numpy() for one in targets_first}
    writers: dict[str, Callable[[Path], None]] = {
        "predictions": partial(_write_predictions, model.classes, scored),
        "plot": lambda path: save_figure(confusion_figure(panels, model.classes), path),
        "report": partial(write_page, folder.path, result, model, name, targets_first, found.outlook, least),
    }
    for key, write in writers.items():
        with nullcontext() if key in named else unless_read_only(folder.path, f"{paths[key].name} needs --out"):
            write(paths[key])
            setattr(found, key, paths[key])
    return found


def _write_predictions(classes: list[str], scored: Sequence[Scored], path: Path) -> None:
    def rows(one: Scored) -> Iterator[list[object]]:
        table = one.table
        confidences = one.confidence.tolist() if one.calibration else [None] * len(table.samples)
        answers = zip(table.samples, table.predicted.tolist(), confidences, table.logits.softmax(1), strict=True)
        for sample, number, confidence, row in answers:
            label, shares = classes[number], row.tolist()
            given = [sample.path, one.domain, one.role, sample.label]
            yield [*given, label, label == sample.label, shares[number], confidence, *shares]

    header = ["path", "domain", "role", "true_label", "label", "correct", "probability", "confidence"]
    write_csv(path, [*header, *(f"p({name})" for name in classes)], (row for one in scored for row in rows(one)))
