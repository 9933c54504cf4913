"""`report.html`: one page on a run's scores and mistakes, which needs no other file and runs no script."""

import io
import warnings
from base64 import b64encode
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
from matplotlib import rc_context
from matplotlib.figure import Figure
from PIL import Image

from sagnet_rp.deploy.charts import calibration_chart, read_curves, training_chart
from sagnet_rp.deploy.saliency import overlay, saliency
from sagnet_rp.deploy.scored import Scored
from sagnet_rp.files.atomic import write_text
from sagnet_rp.files.text import printable
from sagnet_rp.models.classifier import Classifier
from sagnet_rp.training.run_folder import RunFolder, RunResult
from sagnet_rp.training.scores import class_accuracies, domain_scores

MISTAKES, VALIDATION_MISTAKES = 12, 4  # shown for each domain
MOST_MISTAKES = 60  # on the page
MOST_IN_MATRIX, PAIRS = 40, 20  # with more classes than the first, that many commonest confusions are listed instead
THUMBNAIL = 224


def write_page(
    folder: RunFolder, result: RunResult | None, model: Classifier, data: str, scored: Sequence[Scored], path: Path
) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("sagnet_rp.deploy", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["percent"] = lambda share: "-" if share is None else f"{100 * share:.1f}"
    curves = training_chart(read_curves(folder.path), result.selected_step if result else None)
    page = environment.get_template("report.html.jinja").render(
        run=folder.path.resolve().name,
        result=result,
        model=model,
        data=data,
        domains=[_domain(model, one, max(1, MOST_MISTAKES // len(scored))) for one in scored],
        calibration=scored[0].calibration,
        curves=curves and _svg(curves),
        calibration_chart=_svg(calibration_chart(scored)),
    )
    write_text(path, printable(page, keep="\n"))


def _domain(model: Classifier, one: Scored, most: int) -> dict[str, Any]:
    wrong = (~one.right).nonzero()[:, 0]
    surest = wrong[one.confidence[wrong].argsort(descending=True, stable=True)]
    shown = surest[: min(most, VALIDATION_MISTAKES if one.role == "validation" else MISTAKES)]
    return {
        "name": one.domain,
        "role": one.role,
        "images": len(one.samples),
        "wrong": len(wrong),
        "scores": domain_scores(one.confusion),
        "calibration_error": one.calibration_errors(),
        "class_accuracy": class_accuracies(one.confusion),
        "matrix": one.confusion.tolist() if len(model.classes) <= MOST_IN_MATRIX else None,
        "pairs": _commonest_confusions(model.classes, one),
        "mistakes": [_mistake(model, one, row) for row in shown.tolist()],
    }


def _commonest_confusions(classes: Sequence[str], one: Scored) -> list[dict[str, Any]]:
    counts, places = one.confusion.clone().fill_diagonal_(0).flatten().topk(min(PAIRS, len(classes) ** 2))
    totals = one.confusion.sum(1).tolist()
    cells = [
        (*divmod(place, len(classes)), count) for place, count in zip(places.tolist(), counts.tolist(), strict=True)
    ]
    return [
        {"true": classes[row], "predicted": classes[column], "count": count, "share": count / totals[row]}
        for row, column, count in cells
        if count
    ]


def _mistake(model: Classifier, one: Scored, row: int) -> dict[str, Any]:
    sample, predicted = one.samples[row], int(one.predicted[row])
    view = model.preprocessing.view(sample.path)
    return {
        "file": sample.key,
        "true": sample.label,
        "predicted": model.classes[predicted],
        "confidence": float(one.confidence[row]),
        "picture": _jpeg(Image.fromarray(view.numpy())),
        "saliency": _jpeg(overlay(view, saliency(model, view, predicted))),
    }


def _jpeg(picture: Image.Image) -> str:
    picture.thumbnail((THUMBNAIL, THUMBNAIL))
    picture.save(buffer := io.BytesIO(), "JPEG", quality=85)
    return f"data:image/jpeg;base64,{b64encode(buffer.getvalue()).decode()}"


def _svg(figure: Figure) -> str:
    """Its text stays text, which the browser sets in fonts that have every script."""
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "sagnet-rp"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure.savefig(buffer := io.BytesIO(), format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{b64encode(buffer.getvalue()).decode()}"
