"""Averages of the backbone's weights: EMA, SWA, and SWAD (Cha et al. 2021) over the valley of the validation loss."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.utilities import rank_zero_only
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn

from sagnet_rp.files.progress import notice
from sagnet_rp.loading.batches import TrainingBatches
from sagnet_rp.runs.trainer import StepCallback
from sagnet_rp.settings.train import AverageSettings, TrainSettings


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


@dataclass
class Stretch:
    """The steps from one validation onwards."""

    first: int
    last: int
    mean: list[Tensor]
    losses: list[float] = field(default_factory=list)
    marks: dict[int, tuple[int, list[Tensor]]] = field(default_factory=dict)
    """By position in `losses`: the step and the mean at each validation with which the valley may yet end."""
    closed: bool = False


class Valley:
    """Finds the valley as the losses come in, in memory that does not grow with the run.

    It opens at the first validation whose loss is the lowest of `converge`, from itself on. A loss is high when it
    exceeds the mean of those by `tolerance`, and `patience` high losses in a row close it at the validation before.
    """

    def __init__(self, settings: AverageSettings) -> None:
        self.settings = settings
        self.stretches: list[Stretch] = []
        """Those that may turn out to be the valley, the earliest first."""

    @property
    def is_found(self) -> bool:
        return bool(self.stretches) and len(self.stretches[0].losses) >= self.settings.converge

    def add(self, step: int, weights: Sequence[Tensor]) -> None:
        for stretch in self.stretches:
            if not stretch.closed:
                stretch.last, stretch.mean = step, [mean.to(weights[0].device) for mean in stretch.mean]
                torch._foreach_lerp_(stretch.mean, list(weights), 1 / (step - stretch.first + 1))

    def observe(self, step: int, weights: Sequence[Tensor], loss: float) -> None:
        if not self.is_found:
            self.stretches.append(Stretch(step, step, [weight.clone() for weight in weights]))
        elif self.stretches[0].closed:
            return
        for stretch in self.stretches:
            stretch.marks[len(stretch.losses)] = step, [mean.to("cpu", copy=True) for mean in stretch.mean]
            stretch.losses.append(math.inf if math.isnan(loss) else loss)
        self.stretches = [s for s in self.stretches if s.losses[0] <= min(s.losses[: self.settings.converge])]
        if self.is_found:
            del self.stretches[1:]
            self._look_for_end(self.stretches[0])

    def _look_for_end(self, valley: Stretch) -> None:
        limit = max((1 + self.settings.tolerance) * fmean(valley.losses[: self.settings.converge]), valley.losses[0])
        low = max(position for position, loss in enumerate(valley.losses) if loss <= limit)
        valley.marks = {low: valley.marks[low]}
        if len(valley.losses) - 1 - low >= self.settings.patience:
            (valley.last, valley.mean), valley.closed = valley.marks.pop(low), True


class SWAD(WeightAverage):
    """Needs to `observe` the validation loss of the weights that train."""

    def __init__(self, backbone: nn.Module, settings: TrainSettings, batches: TrainingBatches) -> None:
        super().__init__(backbone, settings, batches)
        self.first, self.valley = 0, Valley(settings.average)

    def _weights(self) -> list[Tensor]:
        return [parameter.detach() for parameter in self.backbone.parameters()]

    def after_step(self, trainer: Trainer, module: Any, outputs: Any, batch: Any) -> None:
        self.valley.add(self.step, self._weights())

    def observe(self, loss: float) -> None:
        self.valley.observe(self.step, self._weights(), loss)

    def candidate(self, device: torch.device) -> nn.Module:
        """The valley's average. A run that ends before one is found has the stretch that was on its way to be it."""
        stretch = self.valley.stretches[0]
        hint = "" if self.valley.is_found else " The loss was still falling: train longer, or validate more often."
        rank_zero_only(notice)(f"SWAD averages steps {stretch.first} to {stretch.last}.{hint}")
        for parameter, mean in zip(self.average.to(device).parameters(), stretch.mean, strict=True):
            parameter.copy_(mean)
        return super().candidate(device)

    def state_dict(self) -> dict[str, Any]:
        return {"stretches": [vars(stretch) for stretch in self.valley.stretches]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.valley.stretches = [Stretch(**stretch) for stretch in state["stretches"]]


def make_average(backbone: nn.Module, settings: TrainSettings, batches: TrainingBatches) -> WeightAverage | None:
    kind = SWAD if settings.average.kind == "swad" else WeightAverage
    return kind(backbone, settings, batches) if settings.average.kind != "none" else None
