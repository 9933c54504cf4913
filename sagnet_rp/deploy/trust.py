"""Finding a model's calibration, fitting one to a run that has none, and measuring how well it holds."""

import os
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from sagnet_rp.deploy.run_data import has_local_data, open_run_data
from sagnet_rp.deploy.writing import unless_read_only
from sagnet_rp.errors import UserError, describe
from sagnet_rp.files.progress import notice
from sagnet_rp.models.classifier import Classifier
from sagnet_rp.settings.evaluate import EvaluationData
from sagnet_rp.training.calibration import Calibration, calibrate, read_calibration
from sagnet_rp.training.run_folder import RunFolder
from sagnet_rp.training.scoring import logits_by_domain

BINS = 15


def folder_of(model: Path) -> RunFolder:
    """A model is named by its run folder, or by the `checkpoints/selected.ckpt` in it."""
    around = RunFolder(model.absolute().parent.parent)
    return around if model.is_file() and around.selected == model.absolute() else RunFolder(model)


def calibration_of(folder: RunFolder, model: Classifier, required: bool = False) -> Calibration | None:
    """The stored one. A run without gets one now: if it is `required`, or takes one pass and no download."""
    if stored := read_calibration(folder.path):
        return stored
    try:
        if not folder.record.is_file():
            raise UserError("it names no data")
        if not required and not has_local_data(folder):
            raise UserError("its data may need a download")
        if not required and not os.access(folder.path, os.W_OK):
            raise UserError("it is read-only")
        return _fit(folder, model)
    except (UserError, OSError) as error:
        text = (
            f"{folder.path} is not calibrated, and {'cannot be' if required else 'stays so'}: {describe(error)}.\n"
            "`sagnet-rp evaluate RUN --data.root DIR` calibrates a run from the data that it trained on"
        )
        if required:
            raise UserError(text) from None
        notice(f"{text}.")
        return None


def _fit(folder: RunFolder, model: Classifier) -> Calibration:
    data = open_run_data(folder, EvaluationData())
    if not data.is_own:
        raise UserError(f"{data.dataset.root} has other pictures than the run had")
    notice(f"Calibrating {folder.path} on its validation pictures.")
    logits = logits_by_domain(model, data.val, next(model.parameters()).device)
    return keep_calibration(folder, calibrate(model, data.val, logits))


def keep_calibration(folder: RunFolder, calibration: Calibration) -> Calibration:
    with unless_read_only(folder.path, "its calibration is not kept"):
        calibration.save(folder.path)
    return calibration


class Reliability(NamedTuple):
    """The occupied bins of confidence, with the pictures, mean confidence and accuracy of each."""

    pictures: Tensor
    confidence: Tensor
    accuracy: Tensor

    @property
    def error(self) -> float:
        """The expected calibration error."""
        return float((self.confidence - self.accuracy).abs() @ self.pictures / self.pictures.sum())


def reliability(confidence: Tensor, right: Tensor) -> Reliability:
    bins = (confidence.nan_to_num() * BINS).long().clamp(max=BINS - 1)
    pictures, *sums = (bins.bincount(part.double()) for part in (torch.ones_like(bins), confidence.nan_to_num(), right))
    used = pictures > 0
    return Reliability(pictures[used], *(total[used] / pictures[used] for total in sums))


def risk_coverage(confidence: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    """The share of pictures kept, the surest first, and the accuracy of those."""
    kept = torch.arange(1, len(right) + 1)
    return kept / len(right), right[confidence.argsort(descending=True, stable=True)].cumsum(0) / kept
