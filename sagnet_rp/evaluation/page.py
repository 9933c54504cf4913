"""`report.html`: one page on a run's scores and mistakes, which needs no other file and runs no script."""

import io
import warnings
from base64 import b64encode
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import torch
from matplotlib import colormaps, rc_context
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, interpolate

from sagnet_rp.evaluation.charts import Scored, calibration_chart, read_curves, training_chart
from sagnet_rp.evaluation.predictions import class_accuracies, domain_scores
from sagnet_rp.files.text import printable
from sagnet_rp.files.writing import write_text
from sagnet_rp.hardware import exact_float32
from sagnet_rp.models.classifier import Classifier

MISTAKES, VALIDATION_MISTAKES = 12, 4  # shown for each domain
MOST_MISTAKES = 60  # on the page
MOST_IN_MATRIX, PAIRS = 40, 20  # with more classes than the first, that many commonest confusions are listed instead
THUMBNAIL = 224
CELLS = 14


def write_page(run: Path, result: Any, model: Classifier, data: str, scored: Sequence[Scored], path: Path) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("sagnet_rp.evaluation", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["percent"] = lambda share: "-" if share is None else f"{100 * share:.1f}"
    curves = training_chart(read_curves(run), result.selected_step if result else None)
    page = environment.get_template("report.html.jinja").render(
        run=run.resolve().name,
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
    wrong = (~one.table.right).nonzero()[:, 0]
    surest = wrong[one.confidence[wrong].argsort(descending=True, stable=True)]
    shown = surest[: min(most, VALIDATION_MISTAKES if one.role == "validation" else MISTAKES)]
    return {
        "name": one.domain,
        "role": one.role,
        "images": len(one.table.samples),
        "left_out": one.left_out,
        "wrong": len(wrong),
        "scores": domain_scores(one.table.confusion),
        "calibration_error": one.calibration_errors(),
        "class_accuracy": class_accuracies(one.table.confusion),
        "matrix": one.table.confusion.tolist() if len(model.classes) <= MOST_IN_MATRIX else None,
        "pairs": _commonest_confusions(model.classes, one),
        "mistakes": [_mistake(model, one, row) for row in shown.tolist()],
    }


def _commonest_confusions(classes: Sequence[str], one: Scored) -> list[dict[str, Any]]:
    counts, places = one.table.confusion.clone().fill_diagonal_(0).flatten().topk(min(PAIRS, len(classes) ** 2))
    totals = one.table.confusion.sum(1).tolist()
    cells = [
        (*divmod(place, len(classes)), count) for place, count in zip(places.tolist(), counts.tolist(), strict=True)
    ]
    return [
        {"true": classes[row], "predicted": classes[column], "count": count, "share": count / totals[row]}
        for row, column, count in cells
        if count
    ]


def _mistake(model: Classifier, one: Scored, row: int) -> dict[str, Any]:
    sample, predicted = one.table.samples[row], int(one.table.predicted[row])
    view = model.preprocessing.view(sample.path)
    return {
        "file": sample.key,
        "true": sample.label,
        "predicted": model.classes[predicted],
        "confidence": float(one.confidence[row]),
        "image": _jpeg(Image.fromarray(view.numpy())),
        "saliency": _jpeg(overlay(view, saliency(model, view, predicted))),
    }


def _jpeg(image: Image.Image) -> str:
    image.thumbnail((THUMBNAIL, THUMBNAIL))
    image.save(buffer := io.BytesIO(), "JPEG", quality=85)
    return f"data:image/jpeg;base64,{b64encode(buffer.getvalue()).decode()}"


def _svg(figure: Figure) -> str:
    """Its text stays text, which the browser sets in fonts that have every script."""
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "sagnet-rp"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure.savefig(buffer := io.BytesIO(), format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{b64encode(buffer.getvalue()).decode()}"


@exact_float32()
@torch.enable_grad()
def saliency(model: Classifier, view: Tensor, label: int) -> Tensor:
    """`(H, W)` in [0, 1] for one uint8 view, for the lead of class `label` over the mean class.

    It is Grad-CAM (Selvaraju et al. 2017) where the backbone ends in a map. A transformer's last patch tokens reach no
    logit, so there it is the size of the pixels' gradient, in cells.
    """
    images = model.preprocessing.to_input(view[None].to(next(model.parameters()).device)).requires_grad_()
    features = model.backbone.forward_features(images)
    logits = model.backbone.forward_head(features)[0]
    is_map = features.ndim == 4 and getattr(model.backbone, "output_fmt", "NCHW") == "NCHW" and features.shape[2] > 1
    (gradient,) = torch.autograd.grad(logits[label] - logits.mean(), features if is_map else images)
    if is_map:
        cells = (gradient.mean((2, 3), keepdim=True) * features.detach()).sum(1, keepdim=True).relu()
    else:
        cells = adaptive_avg_pool2d(gradient.norm(dim=1, keepdim=True).cpu(), CELLS)
    heat = interpolate(cells.cpu(), view.shape[:2], mode="bilinear")[0, 0]
    return heat / heat.max().clamp_min(1e-30)


def overlay(view: Tensor, heat: Tensor) -> Image.Image:
    """The image in grey, under the map in colour."""
    grey = Image.fromarray(view.numpy()).convert("L").convert("RGB")
    return Image.blend(grey, Image.fromarray(colormaps["inferno"](heat.numpy(), bytes=True)[..., :3]), 0.6)
