"""EMA and SWA of the backbone's weights."""

import copy
from typing import Any

import torch
from pytorch_lightning import Trainer
from torch import nn
from torch.optim.swa_utils import update_bn

from sagnet_rp.data.batches import TrainingBatches
from sagnet_rp.settings.train import TrainSettings
from sagnet_rp.training.callbacks.steps import StepCallback


class WeightAverage(StepCallback):
    """Until it starts, the average is the current weights."""

    def __init__(self, backbone: nn.Module, settings: TrainSettings, batches: TrainingBatches) -> None:
        self.backbone, self.settings, self.batches = backbone, settings, batches
        self.average = copy.deepcopy(backbone).requires_grad_(False)
        self.first = max(1, round(settings.average.start * settings.trainer.max_steps))

    @torch.no_grad()
    def after_step(self, trainer: Trainer, module: Any, outputs: Any, batch: Any) -> None:
        if self.step < self.first:
            return
        weight = 1 / (self.step - self.first + 1)
        if self.settings.average.kind == "ema":  # an equal average at first, so that no start value lingers
            weight = max(weight, 1 - self.settings.average.decay)
        torch._foreach_lerp_([*self.average.to(module.device).parameters()], [*self.backbone.parameters()], weight)

    def observe(self, loss: float) -> None:
        """Take note of the current weights' validation loss, which only SWAD has a use for."""

    def candidate(self, device: torch.device) -> nn.Module:
        """The average, with batch-norm statistics of its own activations on training batches."""
        if self.step < self.first:
            return self.backbone
        if not self.settings.model.freeze_norm:
            numbers = range(self.settings.average.norm_batches)
            update_bn((self.batches.finish(self.batches[n], device).images for n in numbers), self.average)
        return self.average

    def state_dict(self) -> dict[str, Any]:
        return dict(self.average.state_dict())

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.average.load_state_dict(state)
