"""Source validation, and the choice of a checkpoint. No target image comes here."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from pytorch_lightning import Trainer
from torch import Tensor

from sagnet_rp.data.dataset import Sample
from sagnet_rp.data.splits import ByDomain
from sagnet_rp.models.classifier import Classifier, plain_weights
from sagnet_rp.settings.train import TrainSettings
from sagnet_rp.training.callbacks.averaging import WeightAverage
from sagnet_rp.training.callbacks.steps import StepCallback
from sagnet_rp.training.scores import domain_scores, summary_scores
from sagnet_rp.training.scoring import confusion_of

KEPT_BYTES = 256e6  # validation images are decoded once if they take less than this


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
        with trainer.precision_plugin.forward_context():
            backbone = self.average.candidate(module.device) if self.average else self.model.backbone
            model = Classifier(self.model.name, backbone, self.model.classes, self.model.preprocessing)
            confusions = self.validate(trainer, model.eval())
        module.train()
        scores = summary_scores(confusions)
        logged = {f"val/{name}": score for name, score in scores.items()}
        logged |= {f"val_accuracy/{name}": domain_scores(counts)["accuracy"] for name, counts in confusions.items()}
        for logger in trainer.loggers:
            logger.log_metrics(logged, self.step)
        score = scores[self.settings.selection.metric]
        if score >= self.best["score"] or self.settings.selection.rule == "last_step":
            self.best = {"score": score, "step": self.step, "weights": plain_weights(backbone)}

    def validate(self, trainer: Trainer, model: Classifier) -> dict[str, Tensor]:
        """Processes share the images out without padding, and all use the first one's batch-norm statistics."""
        if trainer.world_size > 1:
            for buffer in model.buffers():
                torch.distributed.broadcast(buffer, 0)
        confusions = {}
        for domain, samples in self.val.items():
            share = samples[trainer.global_rank :: trainer.world_size]
            confusion = confusion_of(model, share, self._views(domain, share))
            confusions[domain] = trainer.strategy.reduce(confusion, reduce_op="sum").cpu()
        return confusions

    def _views(self, domain: str, samples: Sequence[Sample]) -> Iterable[Tensor]:
        views = self.model.preprocessing.views([sample.path for sample in samples])
        if self.keeps_views and domain not in self.views:
            self.views[domain] = list(views)
        return self.views.get(domain, views)

    def state_dict(self) -> dict[str, Any]:
        return self.best

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.best = state
