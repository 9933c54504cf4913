"""Source validation, the choice of a checkpoint, and what TensorBoard shows. No target image comes here."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.loggers import TensorBoardLogger
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torchvision.utils import make_grid

from sagnet_rp.datasets.dataset import Sample
from sagnet_rp.datasets.splits import ByDomain, Split, first_best, members_of
from sagnet_rp.evaluation.metrics import domain_scores, summary_scores, tally
from sagnet_rp.evaluation.predictions import labels_of, predictions_of
from sagnet_rp.files.progress import notice
from sagnet_rp.files.tensors import save_tensors
from sagnet_rp.loading.preprocessing import Preprocessing
from sagnet_rp.models.classifier import Classifier, plain_weights
from sagnet_rp.runs.trainer import StepCallback
from sagnet_rp.settings.train import TrainSettings
from sagnet_rp.training.averaging import WeightAverage

KEPT_BYTES = 256e6  # validation images are decoded once if they take less than this
SHOWN = 8  # images from each source


class ValidationImages:
    """Scores a backbone in the run's precision. The images are decoded once, if there is room for them."""

    def __init__(self, model: Classifier, val: ByDomain, precision: str) -> None:
        self.model, self.precision = model, precision
        self.has_room = len(members_of(val)) * 3 * model.preprocessing.size**2 < KEPT_BYTES
        self.pixels: dict[tuple[Sample, ...], list[Tensor]] = {}

    def __call__(self, backbone: nn.Module, samples: Sequence[Sample]) -> Tensor:
        model = Classifier(self.model.name, backbone, self.model.classes, self.model.preprocessing)
        if self.has_room and tuple(samples) not in self.pixels:
            self.pixels[tuple(samples)] = list(model.preprocessing.batches([sample.path for sample in samples]))
        return predictions_of(model, samples, batches=self.pixels.get(tuple(samples)), precision=self.precision).logits


class Selection(StepCallback):
    """Keeps the best weights so far, the later of equals, inside the resumable checkpoint."""

    def __init__(
        self,
        backbone: nn.Module,
        logits_of: Callable[[nn.Module, Sequence[Sample]], Tensor],
        split: Split,
        settings: TrainSettings,
        average: WeightAverage | None = None,
        steps: Path | None = None,
    ) -> None:
        """The folder `steps` gets the weights of every candidate."""
        self.backbone, self.logits_of, self.split = backbone, logits_of, split
        self.settings, self.average, self.steps = settings, average, steps
        self.best: dict[str, Any] = {"score": -math.inf}

    def after_step(self, trainer: Trainer, module: Any, outputs: Any, batch: Any) -> None:
        if not self.is_due(trainer, self.settings.trainer.val_every):
            return
        average, backbone = self.average, self.backbone
        is_swad = self.settings.average.kind == "swad"
        if average and is_swad:  # it watches the loss of the weights that train, and offers its average at the end
            scores, loss = self.validate(trainer, backbone)
            average.observe(loss)
            is_candidate = self.step == trainer.max_steps
        else:
            is_candidate = average is None or self.step >= average.first
        if is_candidate or not is_swad:
            if average:
                with trainer.precision_plugin.forward_context():
                    backbone = average.candidate(module.device)
            scores, _ = self.validate(trainer, backbone)

        score = scores[f"val/{self.settings.selection.metric}"]
        wins = first_best({"latest": score, "earlier": self.best["score"]}, rounding=0) == "latest"
        if is_candidate and (wins or self.settings.selection.rule == "last_step"):
            self.best = {"score": score, "step": self.step, "weights": plain_weights(backbone)}
        for logger in trainer.loggers:
            logger.log_metrics(scores, self.step)
        if trainer.is_global_zero:
            if self.steps and is_candidate:
                save_tensors(plain_weights(backbone), self.steps / f"{self.step}.ckpt")
            kept = ", kept" if self.best.get("step") == self.step else ""
            metric = self.settings.selection.metric.replace("_", " ")
            notice(f"Step {self.step}/{trainer.max_steps}: validation {metric} {100 * score:.1f}%{kept}")

    def validate(self, trainer: Trainer, backbone: nn.Module) -> tuple[dict[str, float], float]:
        """Return the scores under their names in TensorBoard, and the mean of the sources' losses.

        Processes share the images out without padding, and all use the first one's batch-norm statistics.
        """
        if trainer.world_size > 1:
            for buffer in backbone.buffers():
                torch.distributed.broadcast(buffer, 0)

        def over_processes(value: Tensor) -> Tensor:
            return trainer.strategy.reduce(value.to(trainer.strategy.root_device), reduce_op="sum").cpu()

        tallies, losses, classes = {}, [], self.split.classes
        for domain, samples in self.split.val.items():
            share = samples[trainer.global_rank :: trainer.world_size]
            logits = self.logits_of(backbone, share).float()
            labels = labels_of(share, classes)
            tallies[domain] = over_processes(tally(logits.argmax(1), labels, len(classes)))
            losses.append(float(over_processes(cross_entropy(logits, labels, reduction="sum"))) / len(samples))
        scores = {f"val/{name}": score for name, score in summary_scores(tallies).items()}
        scores |= {f"val_accuracy/{name}": domain_scores(counts)["accuracy"] for name, counts in tallies.items()}
        return scores | {"val/loss": fmean(losses)}, fmean(losses)

    def state_dict(self) -> dict[str, Any]:
        return self.best

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if "step" in state and not (self.average and state["step"] < self.average.first):
            self.best = state  # only an average may be chosen


class TrainingBoard(StepCallback):
    """Losses and accuracy by source, read from the device only when due; and the first augmented batch."""

    def __init__(self, sources: Sequence[str], preprocessing: Preprocessing | None, every: int) -> None:
        self.sources, self.preprocessing, self.every = sources, preprocessing, every

    def after_step(self, trainer: Trainer, module: Any, outputs: Any, batch: Any) -> None:
        logger = trainer.logger
        assert isinstance(logger, TensorBoardLogger)
        if self.step == 1 and self.preprocessing:
            rows = batch.images.unflatten(0, (len(self.sources), -1))[:, :SHOWN].float().cpu()
            mean, std = torch.tensor([self.preprocessing.mean, self.preprocessing.std])[..., None, None]
            sheet = make_grid((rows.flatten(0, 1) * std + mean).clamp(0, 1), nrow=rows.shape[1])
            logger.experiment.add_image("augmented_batch", sheet, self.step)
        if self.is_due(trainer, self.every):
            logged = {f"loss/{name}": float(loss) for name, loss in outputs["losses"].items()}
            if outputs["correct"] is not None:
                shares = outputs["correct"].view(len(self.sources), -1).float().mean(1).tolist()
                logged |= {f"train_accuracy/{name}": share for name, share in zip(self.sources, shares, strict=True)}
            logged["learning_rate"] = trainer.optimizers[0].param_groups[0]["lr"]
            if module.adversary:
                logged["adversary/clipped_share"] = module.adversary.clipped_share
            for each in trainer.loggers:
                each.log_metrics(logged, self.step)
