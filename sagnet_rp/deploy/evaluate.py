"""Scoring a run's model on labelled pictures, and writing down what it got wrong."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from sagnet_rp.data.contents import short_hash
from sagnet_rp.deploy.adapted_pictures import picture_hashes, read_adapted
from sagnet_rp.deploy.confusion import plot_confusions
from sagnet_rp.deploy.page import write_page
from sagnet_rp.deploy.pictures import StrPath
from sagnet_rp.deploy.run_data import RunData, open_run_data
from sagnet_rp.deploy.scored import Role, Scored
from sagnet_rp.deploy.trust import keep_calibration
from sagnet_rp.deploy.writing import files_read_by, unless_read_only
from sagnet_rp.errors import UserError, first_few
from sagnet_rp.files.atomic import refuse_overwriting
from sagnet_rp.files.progress import notice
from sagnet_rp.files.tables import write_csv
from sagnet_rp.hardware import pick_device
from sagnet_rp.models.classifier import load_model
from sagnet_rp.settings.evaluate import EvaluateSettings
from sagnet_rp.settings.loading import Config, load_settings
from sagnet_rp.training.calibration import calibrate, read_calibration
from sagnet_rp.training.further_scores import FurtherScores
from sagnet_rp.training.run_folder import RunFolder, RunResult, read_result
from sagnet_rp.training.scores import class_accuracies, domain_scores
from sagnet_rp.training.scoring import Confusions, labels_of, logits_by_domain

if TYPE_CHECKING:
    import pandas

FILES = {"plot": "confusion.png", "predictions": "predictions.csv", "report": "report.html"}
FIGURES = (".png", ".pdf", ".svg", ".svgz", ".eps", ".ps", ".jpg", ".jpeg", ".tif", ".tiff", ".webp")
ROUNDING = 0.002  # another machine may move an accuracy by this much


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
    roles: dict[str, Role] = field(default_factory=dict)
    images: dict[str, int] = field(default_factory=dict)
    scores: dict[str, dict[str, float]] = field(default_factory=dict)
    class_accuracy: dict[str, dict[str, float | None]] = field(default_factory=dict)
    confusion: dict[str, list[list[int]]] = field(default_factory=dict)
    """Rows are true classes."""
    calibration_error: dict[str, dict[str, float | None]] = field(default_factory=dict)
    """The expected calibration error, `raw` and `calibrated`."""
    unseen_accuracy: dict[str, float] = field(default_factory=dict)
    unseen_images: dict[str, int] = field(default_factory=dict)
    """After `adapt`: the target pictures that it was not given."""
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
    model, chosen = load_model(folder.require_model()), pick_device(device)
    if asked.broken == "tolerate":
        model.preprocessing = replace(model.preprocessing, tolerate_truncated=True)
    result = read_result(folder.result) if folder.result.exists() else None
    calibration = read_calibration(folder.path)
    data = open_run_data(folder, asked)
    domains = data.val | data.target
    if unknown := {sample.label for samples in domains.values() for sample in samples} - set(model.classes):
        raise UserError(f"{data.dataset.root} has classes that {run} never learnt: {first_few(sorted(unknown))}")
    named = {key: Path(out).expanduser() / name for key, name in FILES.items()} if out else {}
    if plot:
        named["plot"] = _figure_path(Path(plot).expanduser())
    inputs = [*files_read_by(folder), *filter(None, [asked.root]), *(Path(one.path) for one in data.dataset.samples)]
    for path in named.values():
        refuse_overwriting(path, inputs)

    logits = logits_by_domain(model, domains, chosen)
    labels = {domain: labels_of(samples, model.classes) for domain, samples in domains.items()}
    accuracy = {domain: float((logits[domain].argmax(1) == labels[domain]).double().mean()) for domain in domains}
    is_own = _reproduces(accuracy, result) if data.is_own is None else data.is_own
    if data.val and not is_own:
        notice(f"{data.dataset.root} has other files than the run had, so these numbers and its split may differ.")
    if data.val and is_own and not calibration:
        calibration = keep_calibration(folder, calibrate(model, data.val, logits))
    scored = [
        Scored(domain, _role(domain, data, result), samples, labels[domain], logits[domain], calibration)
        for domain, samples in domains.items()
    ]
    evaluation = _summarise(model.classes, scored, read_adapted(folder.path))

    content = folder.inputs()["data"] if is_own else short_hash([data.dataset.fingerprint, data.dataset.contents])
    known = result.targets if result and is_own else []
    if further := [domain for domain in data.target if domain not in (*known, *data.sources)]:
        with unless_read_only(folder.path, "these scores are not kept for `report`"):
            evaluation.kept = _further(evaluation, further, content, data.name).keep(folder.path)

    usual = is_own and not asked.target
    home = (
        folder.path if usual else folder.path / "evaluations" / short_hash([content, sorted(domains), bool(data.val)])
    )
    writers = {
        "predictions": partial(_write_predictions, model.classes, scored),
        "plot": partial(
            plot_confusions, {one.title: one.confusion.numpy() for one in _targets_first(scored)}, model.classes
        ),
        "report": partial(write_page, folder, result, model, data.name, _targets_first(scored)),
    }
    for key, write in writers.items():
        path = named.get(key, home / FILES[key])
        refuse_overwriting(path, inputs)
        with nullcontext() if key in named else unless_read_only(folder.path, f"{path.name} needs --out"):
            write(path)
            setattr(evaluation, key, path)
    return evaluation


def _reproduces(accuracy: dict[str, float], result: RunResult | None) -> bool:
    """A run without a hash of its pictures tells a moved copy of them from an altered one by its scores."""
    stored = result.source_accuracy | result.target_accuracy if result else {}
    common = accuracy.keys() & stored.keys()
    return bool(common) and all(abs(accuracy[domain] - stored[domain]) <= ROUNDING for domain in common)


def _role(domain: str, data: RunData, result: RunResult | None) -> Role:
    if domain in data.sources:
        return "validation" if domain in data.val else "trained on"
    return "after adapting" if result and result.adaptation else "held out"


def _targets_first(scored: Sequence[Scored]) -> list[Scored]:
    return sorted(scored, key=lambda one: one.role == "validation")


def _summarise(classes: list[str], scored: Sequence[Scored], adapted: set[str]) -> Evaluation:
    val = {one.domain: one.confusion for one in scored if one.role == "validation"}
    target = {one.domain: one.confusion for one in scored if one.role != "validation"}
    found = Evaluation(**Confusions(classes, val, target).summary())
    for one in scored:
        domain = one.domain
        found.roles[domain], found.images[domain] = one.role, len(one.samples)
        found.scores[domain] = domain_scores(one.confusion)
        found.class_accuracy[domain] = dict(zip(classes, class_accuracies(one.confusion), strict=True))
        found.confusion[domain] = one.confusion.tolist()
        found.calibration_error[domain] = one.calibration_errors()
        if adapted and domain in target:
            hashes = picture_hashes([sample.path for sample in one.samples])
            if len(right := one.right[torch.tensor([digest not in adapted for digest in hashes])]):
                found.unseen_accuracy[domain], found.unseen_images[domain] = float(right.double().mean()), len(right)
    return found


def _further(evaluation: Evaluation, domains: list[str], content: str, name: str) -> FurtherScores:
    return FurtherScores(
        data=content,
        data_name=name,
        target_images={domain: evaluation.images[domain] for domain in domains},
        target_scores={domain: evaluation.scores[domain] for domain in domains},
        finished=datetime.now(UTC).isoformat(timespec="seconds"),
    )


def _figure_path(path: Path) -> Path:
    if path.suffix.lower() not in FIGURES:
        raise UserError(f"--plot {path}: the name must end in one of {', '.join(FIGURES)}")
    return path


def _write_predictions(classes: list[str], scored: Sequence[Scored], path: Path) -> None:
    header = ["path", "domain", "role", "true_label", "label", "correct", "probability", "confidence"]
    rows = (row for one in scored for row in one.rows(classes))
    write_csv(path, [*header, *(f"p({name})" for name in classes)], rows)
