"""`report.html`: one page on a run's scores and mistakes, which needs no other file and runs no script."""

import io
import warnings
from base64 import b64encode
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from matplotlib import colormaps, rc_context
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate

from sagnet_rp.evaluation.bounds import exact_interval
from sagnet_rp.evaluation.charts import Scored, calibration_chart, read_curves, training_chart
from sagnet_rp.evaluation.pages import jpeg_url, render
from sagnet_rp.evaluation.predictions import domain_scores
from sagnet_rp.files.writing import write_text
from sagnet_rp.hardware import exact_float32
from sagnet_rp.models.classifier import Classifier

MISTAKES, VALIDATION_MISTAKES = 12, 4  # shown for each domain
MOST_MISTAKES = 60  # on the page
MOST_IN_MATRIX, PAIRS = 40, 20  # with more classes than the first, that many commonest confusions are listed instead
THUMBNAIL = 224
UNSURE = 6
SUSPECT = 0.9  # a mistake this confident is often a wrong label


def write_page(
    run: Path,
    result: Any,
    model: Classifier,
    data: str,
    scored: Sequence[Scored],
    outlook: str,
    least: float | None,
    path: Path,
) -> None:
    """`least` is the confidence below which the run's certificate abstains at an error rate of 5%."""
    curves = training_chart(read_curves(run), result.selected_step if result else None)
    page = render(
        "report.html.jinja",
        "sagnet_rp.evaluation",
        outlook=outlook,
        least=least,
        suspect=SUSPECT,
        run=run.resolve().name,
        result=result,
        model=model,
        data=data,
        domains=[_domain(model, one, max(1, MOST_MISTAKES // len(scored)), least) for one in scored],
        calibration=scored[0].calibration,
        curves=curves and _svg(curves),
        calibration_chart=_svg(calibration_chart(scored)),
    )
    write_text(path, page)


def _domain(model: Classifier, one: Scored, most: int, least: float | None) -> dict[str, Any]:
    wrong = (~one.table.right).nonzero()[:, 0]
    surest = wrong[one.confidence[wrong].argsort(descending=True, stable=True)]
    shown = surest[: min(most, VALIDATION_MISTAKES if one.role == "validation" else MISTAKES)]
    unsure = one.confidence.argsort(stable=True)[: min(most, UNSURE, int((one.confidence < (least or 1)).sum()))]
    suspects = one.confidence[shown] >= SUSPECT
    return {
        "name": one.domain,
        "overall": _share(int(one.table.right.sum()), len(one.table.samples)),
        "suspects": [_mistake(model, one, row) for row in shown[suspects].tolist()],
        "unsure": [_mistake(model, one, row, False) for row in unsure.tolist()],
        "role": one.role,
        "images": len(one.table.samples),
        "left_out": one.left_out,
        "wrong": len(wrong),
        "scores": domain_scores(one.table.tally),
        "calibration_error": one.calibration_errors(),
        "class_accuracy": [_share(right, count) for right, count, _ in one.table.tally.T.tolist()],
        "matrix": one.table.confusion.tolist() if len(model.classes) <= MOST_IN_MATRIX else None,
        "pairs": _commonest_confusions(model.classes, one),
        "mistakes": [_mistake(model, one, row) for row in shown[~suspects].tolist()],
    }


def _share(right: int, count: int) -> dict[str, Any]:
    interval = exact_interval(right, count, 0.9)
    return {"right": right, "images": count, "share": right / count if count else None, "interval": interval}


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


def _mistake(model: Classifier, one: Scored, row: int, explained: bool = True) -> dict[str, Any]:
    sample, predicted = one.table.samples[row], int(one.table.predicted[row])
    view = model.preprocessing.view(sample.path)
    heat = saliency(model, view, predicted) if explained else None
    return {
        "file": sample.key,
        "true": sample.label,
        "predicted": model.classes[predicted],
        "confidence": float(one.confidence[row]),
        "image": jpeg_url(Image.fromarray(view.numpy()), THUMBNAIL),
        "saliency": None if heat is None else jpeg_url(overlay(view, heat), THUMBNAIL),
    }


def _svg(figure: Figure) -> str:
    """Its text stays text, which the browser sets in fonts that have every script."""
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "sagnet-rp"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure.savefig(buffer := io.BytesIO(), format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{b64encode(buffer.getvalue()).decode()}"


@exact_float32()
@torch.enable_grad()
def saliency(model: Classifier, view: Tensor, label: int) -> Tensor | None:
    """Grad-CAM (Selvaraju et al. 2017), `(H, W)` in [0, 1], for the lead of class `label` over the mean class.

    A transformer gets none, since its gradients light up the background; nor does a model that averages views.
    """
    is_cnn = not hasattr(model.backbone, "patch_embed") and getattr(model.backbone, "output_fmt", "NCHW") == "NCHW"
    if not is_cnn or model.preprocessing.view_count > 1:
        return None
    images = model.preprocessing.to_input(view[None].to(next(model.parameters()).device)).requires_grad_()
    features = model.backbone.forward_features(images)
    if features.ndim != 4 or features.shape[2] == 1:
        return None
    logits = model.backbone.forward_head(features)[0]
    (gradient,) = torch.autograd.grad(logits[label] - logits.mean(), features)
    cells = (gradient.mean((2, 3), keepdim=True) * features.detach()).sum(1, keepdim=True).relu()
    heat = interpolate(cells.cpu(), view.shape[:2], mode="bilinear")[0, 0]
    return heat / heat.max().clamp_min(1e-30)


def overlay(view: Tensor, heat: Tensor) -> Image.Image:
    """The image in grey, under the map in colour."""
    grey = Image.fromarray(view.numpy()).convert("L").convert("RGB")
    return Image.blend(grey, Image.fromarray(colormaps["inferno"](heat.numpy(), bytes=True)[..., :3]), 0.6)
