"""`evaluate`: scoring a run's model on labelled images, and writing down what it got wrong."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from sagnet_rp.datasets.benchmarks import is_at_hand
from sagnet_rp.datasets.labels import StrPath
from sagnet_rp.datasets.splits import even_sample, members_of
from sagnet_rp.deploy.auditing import audited_images, site_of_certificate
from sagnet_rp.deploy.report_page import PageFacts, write_page
from sagnet_rp.deploy.run_data import RunData, files_read_by, keep_calibration, open_run_data, unless_read_only
from sagnet_rp.deploy.wrong_labels import MOST_FINE_TUNED, Suspect, suspects_among
from sagnet_rp.errors import UserError, describe, first_few
from sagnet_rp.evaluation.calibration import Calibration, read_calibration
from sagnet_rp.evaluation.charts import Scored, confusion_figure
from sagnet_rp.evaluation.metrics import class_accuracies
from sagnet_rp.evaluation.predictions import calibrate, predictions_of, result_scores, unseen_scores
from sagnet_rp.files.cache import short_hash
from sagnet_rp.files.figures import check_figure, save_figure
from sagnet_rp.files.progress import notice
from sagnet_rp.files.writing import check_outputs, write_csv
from sagnet_rp.hardware import pick_device
from sagnet_rp.models.classifier import Classifier
from sagnet_rp.runs.certificates import outlook, read_certificate
from sagnet_rp.runs.result import FurtherScores, RunResult, read_result
from sagnet_rp.runs.run import RunFolder
from sagnet_rp.settings.data import EvaluateSettings, EvaluationData
from sagnet_rp.settings.loading import Config, load_settings
from sagnet_rp.sites.certificate import Certificate

if TYPE_CHECKING:
    import pandas

FILES = {"plot": "confusion.png", "predictions": "predictions.csv", "report": "report.html"}
KEPT_ROLES = ("held out", "after adapting")
MARKS = {"predictions": "path,domain,role", "report": "data:image/svg+xml;base64"}
AUDITED = "audited"


@dataclass
class Evaluation:
    """The first keys are those of `result.json`. Accuracies are fractions, and mappings go by domain."""

    classes: list[str]
    val_accuracy: float | None = None
    val_scores: dict[str, float] = field(default_factory=dict)
    source_accuracy: dict[str, float] = field(default_factory=dict)
    target_accuracy: dict[str, float] = field(default_factory=dict)
    target_images: dict[str, int] = field(default_factory=dict)
    target_scores: dict[str, dict[str, float]] = field(default_factory=dict)
    roles: dict[str, str] = field(default_factory=dict)
    """audited, validation, held out, after adapting, known site, trained on, or unverified."""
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
    suspects: list[Suspect] = field(default_factory=list)
    """The labels that are likeliest to be wrong, the likeliest first."""
    outlook: str = ""
    """What is known of the accuracy at a new site, in a sentence."""
    plot: Path | None = None
    predictions: Path | None = None
    report: Path | None = None
    kept: Path | None = None
    """The file from which `report` reads these scores, if the run's result does not have them."""

    def add(self, one: Scored) -> None:
        domain, table = one.domain, one.table
        self.roles[domain] = one.role
        self.images[domain] = len(table.samples)
        self.scores[domain] = table.scores(one.calibration.temperature if one.calibration else 1.0)
        self.class_accuracy[domain] = dict(zip(self.classes, class_accuracies(table.tally), strict=True))
        self.confusion[domain] = table.confusion.tolist()
        self.calibration_error[domain] = one.calibration_errors()

    def to_dataframe(self) -> "pandas.DataFrame":
        """Return a row for each domain."""
        import pandas

        rows = {
            name: {"role": role, "images": self.images[name], **self.scores[name]} for name, role in self.roles.items()
        }
        return pandas.DataFrame.from_dict(rows, orient="index").rename_axis("domain")


@torch.inference_mode(False)
def evaluate(
    run: StrPath,
    *configs: Config,
    out: StrPath | None = None,
    plot: StrPath | None = None,
    all_labels: bool = False,
    device: str = "auto",
    **settings: Any,
) -> Evaluation:
    """Score a run on its own split and its audited site, or with `data={"root": ..., "target": ...}` on other data.

    Args:
        run: A finished run.
        configs: Files with the settings of `data`.
        out: The folder for `predictions.csv`, `report.html` and `confusion.png`. By default it is the run's own, and
            for other data one under `RUN/evaluations`.
        plot: Another place for the confusion matrices.
        all_labels: Looks for wrong labels among all of a fine-tuned model's training images, and not in a sample.
        device: auto, cpu, cuda or cuda:N.
        settings: `data.root`, `data.target` and how to read the data.
    """
    asked = load_settings(EvaluateSettings, *configs, **settings).data
    folder = RunFolder(Path(run).expanduser())
    model = folder.model(pick_device(device))
    if asked.broken == "tolerate":
        model.preprocessing = replace(model.preprocessing, tolerate_truncated=True)
        model.encoder = None
    result = read_result(folder.result) if folder.result.exists() else None
    certificate = read_certificate(folder)
    is_about_site = certificate is not None and not asked.root and not asked.target
    site = _audited_site(folder, model, certificate) if certificate and is_about_site else None
    data = _data(folder, model, asked, is_optional=site is not None)
    named = {key: Path(out).expanduser() / file for key, file in FILES.items()} if out else {}
    named |= {"plot": Path(plot).expanduser()} if plot else {}
    paths = _checked_outputs(folder, data, asked, named)

    found, scored = _score(folder, model, data) if data else (Evaluation(model.classes), [])
    scored = [site, *scored] if site else scored
    for one in scored:
        found.add(one)
    found.kept = _keep_scores(folder, data, found, result) if data else None
    found.outlook = outlook(folder, certificate)

    targets_first = sorted(scored, key=lambda one: one.domain in found.source_accuracy)
    shown = [site] if site else targets_first
    learnt = members_of(data.scored.split.train) if data and not site else []
    checked = learnt if all_labels or model.encoder else even_sample(learnt, MOST_FINE_TUNED)
    at_hand = [one.table[[Path(sample.path).is_file() for sample in one.table.samples]] for one in shown]
    found.suspects = suspects_among(model, folder.settings(), at_hand, checked)

    facts = PageFacts(
        run=folder.path,
        result=result,
        data=data.dataset.root.resolve().name if data else "",
        outlook=found.outlook,
        certificate=certificate if is_about_site else None,
        shown=shown,
        others=[one for one in targets_first if site and one is not site],
        suspects=found.suspects,
        unchecked=len(learnt) - len(checked),
    )
    panels = {one.title: one.table.confusion.numpy() for one in targets_first}
    writers: dict[str, Callable[[Path], None]] = {
        "predictions": partial(_write_predictions, model.classes, scored),
        "plot": lambda path: save_figure(confusion_figure(panels, model.classes), path),
        "report": partial(write_page, model, facts),
    }
    for key, write in writers.items():
        with nullcontext() if key in named else unless_read_only(folder.path, f"{paths[key].name} needs --out"):
            write(paths[key])
            setattr(found, key, paths[key])
    return found


def _audited_site(folder: RunFolder, model: Classifier, certificate: Certificate) -> Scored | None:
    """Return the answers for the labelled images behind the certificate, if the run knows them."""
    if not (site := site_of_certificate(folder, certificate)):
        return None
    table = audited_images(folder, model, folder.provenance(), site).answers.table
    table = table[table.labels >= 0]
    name = f"{site.name} (audit)"
    table = replace(table, samples=[sample._replace(domain=name) for sample in table.samples])
    return Scored(name, AUDITED, table, read_calibration(folder.path))


def _data(folder: RunFolder, model: Classifier, asked: EvaluationData, is_optional: bool) -> RunData | None:
    """Return the labelled data to score. Beside a site's audit, the run's own data may be away."""
    try:
        if is_optional and not is_at_hand(folder.settings().data):
            return None
        data = open_run_data(folder, asked)
    except (UserError, OSError) as error:
        if not is_optional:
            raise
        notice(f"Only the audited site is scored: {describe(error)}.")
        return None
    split = data.scored.split
    if unknown := {sample.label for sample in members_of(split.val | split.target)} - set(model.classes):
        raise UserError(
            f"{data.dataset.root} has classes that {folder.path} never learnt: {first_few(sorted(unknown))}"
        )
    return data


def _content_of(folder: RunFolder, data: RunData) -> str:
    return folder.inputs()["data"] if data.is_own else short_hash([data.dataset.fingerprint, data.dataset.contents])


def _checked_outputs(
    folder: RunFolder, data: RunData | None, asked: EvaluationData, named: dict[str, Path]
) -> dict[str, Path]:
    """Return the place of each output, and refuse any that would replace another file."""
    home = folder.path
    inputs = [*files_read_by(folder), *filter(None, [asked.root])]
    if data:
        inputs += [Path(sample.path) for sample in data.dataset.samples]
    if data and (asked.target or not data.is_own):
        split = data.scored.split
        home /= Path(
            "evaluations", short_hash([_content_of(folder, data), sorted(split.val | split.target), bool(split.val)])
        )
    paths = {key: home / file for key, file in FILES.items()} | named
    check_figure(paths["plot"], inputs, folder.path)
    for key, mark in MARKS.items():
        check_outputs([paths[key]], inputs, mark=mark, run=folder.path)
    return paths


def _score(folder: RunFolder, model: Classifier, data: RunData) -> tuple[Evaluation, list[Scored]]:
    """Return the scores that a run's result has too, and each domain's answers."""
    split, left_out = data.scored.split, data.scored.left_out
    val, target = (
        predictions_of(model, members_of(part), "Scoring", features=True) for part in (split.val, split.target)
    )
    calibration: Calibration | None = read_calibration(folder.path)
    if split.val and not data.is_own:
        notice(f"{data.dataset.root} has other files than the run had, so these numbers and its split may differ.")
    if split.val and data.is_own and not calibration:
        calibration = keep_calibration(folder, calibrate(model, val))

    roles = dict.fromkeys(split.val, "validation" if data.is_verified else "unverified") | data.scored.roles
    tables = val.by_domain() | target.by_domain()
    scored = [Scored(name, roles[name], table, calibration, left_out.get(name, 0)) for name, table in tables.items()]
    summary = result_scores(val, target, calibration) | unseen_scores(target, data.scored.unseen)
    return Evaluation(model.classes, left_out=left_out, copies=data.scored.copies, **summary), scored


def _keep_scores(folder: RunFolder, data: RunData, found: Evaluation, result: RunResult | None) -> Path | None:
    """Store the scores on new domains in the run, where `report` finds them, and return their file."""
    known = result.targets if result and data.is_own else []
    further = [name for name in data.scored.split.target if name not in known and found.roles[name] in KEPT_ROLES]
    if not further:
        return None
    scores = FurtherScores(
        data=_content_of(folder, data),
        data_name=data.dataset.root.resolve().name,
        target_images={domain: found.images[domain] for domain in further},
        target_scores={domain: found.scores[domain] for domain in further},
        finished=datetime.now(UTC).isoformat(timespec="seconds"),
    )
    with unless_read_only(folder.path, "these scores are not kept for `report`"):
        return scores.keep(folder.path)
    return None


def _write_predictions(classes: list[str], scored: Sequence[Scored], path: Path) -> None:
    def rows(one: Scored) -> Iterator[list[object]]:
        table = one.table
        confidences = one.confidence.tolist() if one.calibration else [None] * len(table.samples)
        answers = zip(table.samples, table.predicted.tolist(), confidences, table.logits.softmax(1), strict=True)
        for sample, number, confidence, row in answers:
            label = classes[number]
            shares = row.tolist()
            given = [sample.path, one.domain, one.role, sample.label]
            yield [*given, label, label == sample.label, shares[number], confidence, *shares]

    header = ["path", "domain", "role", "true_label", "label", "correct", "probability", "confidence"]
    write_csv(path, [*header, *(f"p({name})" for name in classes)], (row for one in scored for row in rows(one)))
