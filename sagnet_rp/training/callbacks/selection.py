"""Source validation, and the choice of a checkpoint. No target image comes here."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

import torch
from pytorch_lightning import Trainer
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from sagnet_rp.data.batches import TrainingBatches
from sagnet_rp.data.dataset import Sample
from sagnet_rp.data.splits import ByDomain
from sagnet_rp.files.progress import notice
from sagnet_rp.models.classifier import Classifier, plain_weights
from sagnet_rp.settings.train import TrainSettings
from sagnet_rp.training.callbacks.averaging import WeightAverage
from sagnet_rp.training.callbacks.steps import StepCallback
from sagnet_rp.training.callbacks.swad import SWAD
from sagnet_rp.training.scores import confusion_matrix, domain_scores, summary_scores
from sagnet_rp.training.scoring import labels_of

KEPT_BYTES = 256e6  # validation images are decoded once if they take less than this


def make_average(backbone: nn.Module, settings: TrainSettings, batches: TrainingBatches) -> WeightAverage | None:
    kind = SWAD if settings.average.kind == "swad" else WeightAverage
    return kind(backbone, settings, batches) if settings.average.kind != "none" else None


class Selection(StepCallback):
    """Keeps the best weights so far, the later of equals, inside the resumable checkpoint."""

    def __init__(
        self, model: Classifier, val: ByDomain, settings: TrainSettings, average: WeightAverage | None = None
    ) -> None:
        self.model, self.val, self.settings, self.average = model, val, settings, average
        self.best: dict[str, Any] = {"score": -math.inf}
        self.keeps_views = sum(map(len, val.values())) * 3 * settings.data.size**2 < KEPT_BYTES
        self.views: dict[str, list[Tensor]] = {}

    def after_step(self, trainer: Trainer, module: Any, outputs: Any, batch: Any) -> None:
        if not self.is_due(trainer, self.settings.trainer.val_every):
            return
        average, valley = self.average, self.settings.average.kind == "swad"
        if average and valley:
            scores, loss = self.validate(trainer, module, self.model.backbone)
            average.observe(loss)
        is_candidate = self.step == trainer.max_steps if valley else not average or self.step >= average.first
        if is_candidate or not valley:
            with trainer.precision_plugin.forward_context():
                backbone = average.candidate(module.device) if average else self.model.backbone
            scores, _ = self.validate(trainer, module, backbone)
        score = scores[f"val/{self.settings.selection.metric}"]
        if is_candidate and (score >= self.best["score"] or self.settings.selection.rule == "last_step"):
            self.best = {"score": score, "step": self.step, "weights": plain_weights(backbone)}
        for logger in trainer.loggers:
            logger.log_metrics(scores, self.step)
        if trainer.is_global_zero:
            kept = ", kept" * (self.best.get("step") == self.step)
            metric = self.settings.selection.metric.replace("_", " ")
            notice(f"Step {self.step}/{trainer.max_steps}: validation {metric} {100 * score:.1f}%{kept}")

    def validate(self, trainer: Trainer, module: Any, backbone: nn.Module) -> tuple[dict[str, float], float]:
        """The scores under their names in TensorBoard, and the loss."""
        model = Classifier(self.model.name, backbone, self.model.classes, self.model.preprocessing)
        confusions, loss = self.count(trainer, model.eval())
        module.train()
        scores = {f"val/{name}": score for name, score in summary_scores(confusions).items()}
        scores |= {f"val_accuracy/{name}": domain_scores(counts)["accuracy"] for name, counts in confusions.items()}
        return scores | {"val/loss": loss}, loss

    def count(self, trainer: Trainer, model: Classifier) -> tuple[dict[str, Tensor], float]:
        """Each source's confusion matrix, and the mean of their losses.

        Processes share the images out without padding, and all use the first one's batch-norm statistics.
        """
        if trainer.world_size > 1:
            for buffer in model.buffers():
                torch.distributed.broadcast(buffer, 0)
        confusions, losses = {}, []
        for domain, samples in self.val.items():
            share = samples[trainer.global_rank :: trainer.world_size]
            with trainer.precision_plugin.forward_context():
                logits = model.logits_of(self._views(domain, share)).float()
            labels = labels_of(share, model.classes).to(logits.device)
            sums = (
                confusion_matrix(logits.argmax(1), labels, len(model.classes)),
                cross_entropy(logits, labels, reduction="sum"),
            )
            confusions[domain], loss = (trainer.strategy.reduce(part, reduce_op="sum").cpu() for part in sums)
            losses.append(float(loss) / len(samples))
        return confusions, fmean(losses)

    def _views(self, domain: str, samples: Sequence[Sample]) -> Iterable[Tensor]:
        views = self.model.preprocessing.views([sample.path for sample in samples])
        if self.keeps_views and domain not in self.views:
            self.views[domain] = list(views)
        return self.views.get(domain, views)

    def state_dict(self) -> dict[str, Any]:
        return self.best

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if "step" in state and not (self.average and state["step"] < self.average.first):
            self.best = state  # the first release kept weights from before the average began, too
