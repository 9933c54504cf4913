"""A finished run that labels pictures for another."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sagnet_rp.data.contents import content_hashes
from sagnet_rp.data.dataset import Dataset, Sample
from sagnet_rp.data.splits import Split
from sagnet_rp.errors import UserError, about, first_few
from sagnet_rp.models.backbones import classifier_of
from sagnet_rp.models.classifier import load_model
from sagnet_rp.models.features import FrozenFeatures
from sagnet_rp.training.calibration import read_calibration
from sagnet_rp.training.run_folder import RunFolder, read_result
from sagnet_rp.training.scoring import logits_by_domain


class Teacher:
    def __init__(self, run: Path, dataset: Dataset, split: Split) -> None:
        self.folder, self.classes = RunFolder(run), dataset.classes
        with about("adaptation.teacher"):
            (self.digest,) = content_hashes([self.folder.require_model()])
            self.result = read_result(self.folder.result)
            if unknown := [name for name in self.classes if name not in self.result.classes]:
                raise UserError(f"{run} does not know the classes {first_few(unknown)}")
            if learnt := sorted({*self.result.sources} & {*split.target}):
                raise UserError(f"{run} was trained on the labels of {first_few(learnt)}, which this run holds out")

    def record(self) -> dict[str, Any]:
        settings = self.result.settings
        return {"method": self.result.method, **{name: settings[f"model.{name}"] for name in ("backbone", "weights")}}

    @torch.no_grad()
    def probabilities(self, samples: Sequence[Sample], device: torch.device) -> Tensor:
        """Calibrated, over the student's classes, for the pictures without augmentation."""
        model = load_model(self.folder.path)
        if self.result.probe:
            features = FrozenFeatures(model, device)([sample.path for sample in samples])
            logits = classifier_of(model.backbone).cpu()(features)
        else:
            (logits,) = logits_by_domain(model, {"with the teacher": samples}, device).values()
        calibration = read_calibration(self.folder.path)
        columns = [model.classes.index(name) for name in self.classes]
        return (logits[:, columns] / (calibration.temperature if calibration else 1)).softmax(1)
