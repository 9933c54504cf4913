"""The end of every run, however it was fitted: score the saved model, and write `result.json`."""

import platform
from collections.abc import Callable
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

from torch import Tensor

from sagnet_rp import __version__
from sagnet_rp.data.splits import ByDomain
from sagnet_rp.files.tables import write_json
from sagnet_rp.hardware import describe
from sagnet_rp.models.backbones import weight_tag
from sagnet_rp.models.classifier import Classifier
from sagnet_rp.training.adaptation.pictures import NewPictures
from sagnet_rp.training.calibration import calibrate
from sagnet_rp.training.doubts import doubts_after, doubts_before
from sagnet_rp.training.plan import RunPlan
from sagnet_rp.training.run_folder import RunResult
from sagnet_rp.training.scoring import Confusions, confusions_of, labels_of

LIBRARIES = ("torch", "torchvision", "pytorch-lightning", "timm", "numpy", "pillow")


def finish(
    plan: RunPlan,
    model: Classifier,
    val_logits: dict[str, Tensor],
    target_logits: dict[str, Tensor],
    seconds: Callable[[], float],
    **fitted: Any,
) -> None:
    """The only place where a run's model meets the targets' labels: after the choice is made and saved.

    Of the targets' logits only the best class counts.
    `fitted` are the result's keys that only the fit knows: `selected_step`, `precision` and any others.
    """
    settings, split, new = plan.settings, plan.split, plan.new_pictures
    val = confusions_of(val_logits, split.val, model.classes)
    target = confusions_of(target_logits, split.target, model.classes)
    calibrate(model, split.val, val_logits).save(plan.folder.path)
    known: dict[str, Any] = {
        "method": settings.method,
        "sources": list(split.train),
        "targets": list(split.target),
        "seed": settings.seed,
        "selection": settings.selection.rule,
        "selection_metric": settings.selection.metric,
        "clipped_share": None,
        "weights": weight_tag(settings.model),
        "split": split.kind,
        "inputs": plan.inputs,
        "settings": settings.protocol(),
        "versions": {"sagnet-rp": __version__, "python": platform.python_version()}
        | {name: version(name) for name in LIBRARIES},
        "hardware": describe(plan.device),
        "seconds": round(seconds(), 1),
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        "adaptation": new and new.record() | _unseen_scores(new, split.target, target_logits, model.classes),
        "broken_files": plan.dataset.broken + (new.broken if new else []),
        "warnings": doubts_before(settings) + doubts_after(val, model.classes, settings.model.tuning == "probe"),
    }
    result = RunResult(**known | Confusions(model.classes, val, target).summary() | fitted)
    write_json(plan.folder.result, result.model_dump())


def _unseen_scores(
    new: NewPictures, targets: ByDomain, logits: dict[str, Tensor], classes: list[str]
) -> dict[str, dict[str, float]]:
    """On the target pictures that adaptation did not see, for the domains that have some."""
    right = {}
    for domain, samples in targets.items():
        right[domain] = (logits[domain].argmax(1).cpu() == labels_of(samples, classes))[new.unseen(samples)]
    return {
        "unseen_accuracy": {domain: float(hits.double().mean()) for domain, hits in right.items() if len(hits)},
        "unseen_images": {domain: len(hits) for domain, hits in right.items()},
    }
