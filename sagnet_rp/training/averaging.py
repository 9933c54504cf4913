"""Averages of the backbone's weights: EMA, SWA, and SWAD (Cha et al. 2021) over the valley of the validation loss."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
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
    """Steps in a row, with the mean of their weights, and the validation loss at their end."""

    first: int
    last: int
    mean: list[Tensor]
    loss: float = math.inf

    def join(self, later: "Stretch") -> None:
        self.mean = [mean.to(later.mean[0].device) for mean in self.mean]
        torch._foreach_lerp_(self.mean, later.mean, (later.last - later.first + 1) / (later.last - self.first + 1))
        self.last = later.last


class Valley:
    """Finds the valley among the stretches between validations, in memory that does not grow with the run.

    It opens with the stretch whose loss is the lowest of `converge`, from itself on. A loss is high when it exceeds
    the mean of those by `tolerance`. The stretches just before join unless they are high, as far back as the authors'
    code looks. `patience` high losses in a row close the valley before the first of them.
    """

    def __init__(self, settings: AverageSettings) -> None:
        self.settings = settings
        self.open: Stretch | None = None
        """The steps since the last validation."""
        self.waiting: list[Stretch] = []
        """Before the valley is found, the last few stretches. After that, the high ones since its end, as one."""
        self.found: Stretch | None = None
        self.limit, self.highs = math.inf, 0

    def add(self, step: int, weights: Sequence[Tensor]) -> None:
        if self.open:
            self.open.join(Stretch(step, step, list(weights)))
        elif self.highs < self.settings.patience:
            self.open = Stretch(step, step, [weight.clone() for weight in weights])

    def observe(self, loss: float) -> None:
        if not (ended := self.open):
            return
        self.open, ended.mean = None, [mean.cpu() for mean in ended.mean]
        ended.loss = math.inf if math.isnan(loss) else loss
        if self.found:
            return self._extend(self.found, ended)
        converge = self.settings.converge
        self.waiting = [*self.waiting, ended][-max(converge, self.settings.patience - 1) :]
        earlier, latest = self.waiting[:-converge], self.waiting[-converge:]
        if len(latest) == converge and latest[0].loss == min(one.loss for one in latest):
            self.limit = (1 + self.settings.tolerance) * fmean(one.loss for one in latest)
            low = [*takewhile(lambda one: one.loss <= self.limit, reversed(earlier))][::-1]
            self.waiting, (self.found, *rest) = [], [*low, *latest]
            for stretch in rest:
                self._extend(self.found, stretch)

    def _extend(self, found: Stretch, ended: Stretch) -> None:
        if self.waiting:
            self.waiting[0].join(ended)
        else:
            self.waiting = [ended]
        self.highs = self.highs + 1 if ended.loss > self.limit else 0
        if not self.highs:
            found.join(self.waiting.pop())


class SWAD(WeightAverage):
    """Needs to `observe` the validation loss of the weights that train."""

    version = 2

    def __init__(self, backbone: nn.Module, settings: TrainSettings, batches: TrainingBatches) -> None:
        super().__init__(backbone, settings, batches)
        self.first, self.valley = 0, Valley(settings.average)

    def after_step(self, trainer: Trainer, module: Any, outputs: Any, batch: Any) -> None:
        self.valley.add(self.step, [parameter.detach() for parameter in self.backbone.parameters()])

    def observe(self, loss: float) -> None:
        self.valley.observe(loss)

    def candidate(self, device: torch.device) -> nn.Module:
        """The valley's average. A run that ends before one is found has its last stretch."""
        stretch = self.valley.found or self.valley.waiting[-1]
        hint = "" if self.valley.found else " The loss was still falling: train longer, or validate more often."
        rank_zero_only(notice)(f"SWAD averages steps {stretch.first} to {stretch.last}.{hint}")
        for parameter, mean in zip(self.average.to(device).parameters(), stretch.mean, strict=True):
            parameter.copy_(mean)
        return super().candidate(device)

    def state_dict(self) -> dict[str, Any]:
        return {name: _plain(value) for name, value in vars(self.valley).items() if name != "settings"}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self.valley).update({name: _restored(value) for name, value in state.items()})


def _plain(value: Any) -> Any:
    return [*map(_plain, value)] if isinstance(value, list) else vars(value) if isinstance(value, Stretch) else value


def _restored(value: Any) -> Any:
    return (
        [*map(_restored, value)] if isinstance(value, list) else Stretch(**value) if isinstance(value, dict) else value
    )


def make_average(backbone: nn.Module, settings: TrainSettings, batches: TrainingBatches) -> WeightAverage | None:
    kind = SWAD if settings.average.kind == "swad" else WeightAverage
    return kind(backbone, settings, batches) if settings.average.kind != "none" else None
