"""`report.html`: one page on a run's scores and mistakes, which needs no other file and runs no script."""

import io
import warnings
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure
from PIL import Image

from sagnet_rp.deploy.wrong_labels import Suspect
from sagnet_rp.evaluation.charts import Scored, calibration_chart, read_curves, training_chart
from sagnet_rp.evaluation.intervals import exact_interval
from sagnet_rp.evaluation.metrics import domain_scores
from sagnet_rp.evaluation.occlusion import occlusion_map, overlay
from sagnet_rp.evaluation.pages import jpeg_url, render
from sagnet_rp.files.images import read_image
from sagnet_rp.files.writing import write_text
from sagnet_rp.models.classifier import Classifier
from sagnet_rp.runs.result import RunResult
from sagnet_rp.sites.certificate import Certificate
from sagnet_rp.sites.wording import class_table, notes_on, promises_in_words

MISTAKES, VALIDATION_MISTAKES, UNSURE = 12, 4, 6  # shown for each domain
MOST_MISTAKES, MOST_MAPS, SUSPECTS = 60, 6, 24  # on the page; a map takes up to 37 passes
MOST_IN_MATRIX, PAIRS = 40, 20  # with more classes than the first, that many commonest confusions are listed instead
THUMBNAIL = 224


@dataclass(frozen=True)
class PageFacts:
    run: Path
    result: RunResult | None
    data: str
    outlook: str
    certificate: Certificate | None
    """Given where the page is about its site."""
    shown: Sequence[Scored]
    """The domains that the page is about."""
    others: Sequence[Scored]
    """Those that get a line at its end."""
    suspects: Sequence[Suspect]
    unchecked: int
    """The training images that were not looked at for wrong labels."""


def write_page(model: Classifier, facts: PageFacts, path: Path) -> None:
    certificate, result = facts.certificate, facts.result
    has_audit = certificate is not None and certificate.overall is not None
    least = certificate.promise(0.05).min_confidence if certificate and has_audit else None
    domains, maps = [], MOST_MAPS
    for one in facts.shown:
        mistakes = _mistakes(model, one, max(1, MOST_MISTAKES // len(facts.shown)), maps, certificate)
        maps -= sum(mistake["map"] is not None for mistake in mistakes)
        domains.append(_summary(model, one) | {"mistakes": mistakes, "unsure": _least_sure(model, one, least)})

    curves = training_chart(read_curves(facts.run), result.selected_step if result else None)
    page = render(
        "report.html.jinja",
        "sagnet_rp.deploy",
        facts=facts,
        run=facts.run.resolve().name,
        model=model,
        least=least,
        class_table=certificate and class_table(certificate),
        notes=certificate and notes_on(certificate),
        promises=certificate and promises_in_words(certificate),
        domains=domains,
        others=[_summary(model, one) for one in facts.others],
        suspects=[vars(one) | {"image": _thumbnail(model, one.path)} for one in facts.suspects[:SUSPECTS]],
        calibration=facts.shown[0].calibration,
        curves=curves and _svg(curves),
        calibration_chart=_svg(calibration_chart(facts.shown)),
    )
    write_text(path, page)


def _summary(model: Classifier, one: Scored) -> dict[str, Any]:
    table = one.table
    return {
        "name": one.domain,
        "role": one.role,
        "overall": _share(int(table.right.sum()), len(table.samples)),
        "left_out": one.left_out,
        "wrong": int((~table.right).sum()),
        "scores": domain_scores(table.tally),
        "calibration_error": one.calibration_errors(),
        "class_accuracy": [_share(right, count) for right, count, _ in table.tally.T.tolist()],
        "matrix": table.confusion.tolist() if len(model.classes) <= MOST_IN_MATRIX else None,
        "pairs": _commonest_confusions(model.classes, one),
    }


def _share(right: int, count: int) -> dict[str, Any]:
    interval = exact_interval(right, count, 0.9)
    return {"right": right, "images": count, "share": right / count if count else None, "interval": interval}


def _commonest_confusions(classes: Sequence[str], one: Scored) -> list[dict[str, Any]]:
    confusion = one.table.confusion
    counts, places = confusion.clone().fill_diagonal_(0).flatten().topk(min(PAIRS, len(classes) ** 2))
    pairs = []
    for place, count in zip(places.tolist(), counts.tolist(), strict=True):
        row, column = divmod(place, len(classes))
        if count:
            share = count / int(confusion[row].sum())
            pairs.append({"true": classes[row], "predicted": classes[column], "count": count, "share": share})
    return pairs


def _mistakes(
    model: Classifier, one: Scored, most: int, maps: int, certificate: Certificate | None
) -> list[dict[str, Any]]:
    """Return the most confident mistakes, the first `maps` with a map. Misses of a class that must be found lead."""
    wrong = (~one.table.right).nonzero()[:, 0]
    rows = wrong[one.confidence[wrong].argsort(descending=True, stable=True)].tolist()
    if certificate:
        rows.sort(key=lambda row: one.table.samples[row].label not in certificate.must_find)
    most = min(most, VALIDATION_MISTAKES if one.role == "validation" else MISTAKES)
    return [_example(model, one, row, has_map=place < maps) for place, row in enumerate(rows[:most])]


def _least_sure(model: Classifier, one: Scored, least: float | None) -> list[dict[str, Any]]:
    count = min(UNSURE, int((one.confidence < (least or 1)).sum()))
    return [_example(model, one, row, has_map=False) for row in one.confidence.argsort(stable=True)[:count].tolist()]


def _example(model: Classifier, one: Scored, row: int, has_map: bool) -> dict[str, Any]:
    sample = one.table.samples[row]
    predicted = int(one.table.predicted[row])
    example: dict[str, Any] = {"file": sample.key, "true": sample.label, "predicted": model.classes[predicted]}
    example |= {"confidence": float(one.confidence[row]), "image": None, "map": None}
    if Path(sample.path).is_file():
        pixels = model.preprocessing.pixels(sample.path)
        example["image"] = jpeg_url(Image.fromarray(pixels.numpy()), THUMBNAIL)
        if has_map:
            example["map"] = jpeg_url(overlay(pixels, occlusion_map(model, pixels, predicted)), THUMBNAIL)
    return example


def _thumbnail(model: Classifier, path: str) -> str:
    reading = model.preprocessing
    return jpeg_url(read_image(Path(path), reading.value_range, reading.tolerate_truncated), THUMBNAIL)


def _svg(figure: Figure) -> str:
    """Return a figure as a data URL. Its text stays text, which the browser sets in fonts that have every script."""
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "sagnet-rp"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure.savefig(buffer := io.BytesIO(), format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{b64encode(buffer.getvalue()).decode()}"
