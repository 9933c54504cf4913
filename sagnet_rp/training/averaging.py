"""Averages of the backbone's weights: EMA, SWA, and SWAD (Cha et al. 2021) over the valley of the validation loss."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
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
    """An equal or an exponential average of the weights, from step `first` on. Before that it is the current ones."""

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
        """Return the average, with batch-norm statistics of its own activations on training batches."""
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
        self.limit = math.inf
        """The loss above which a stretch is high."""
        self.highs = 0
        """How many stretches in a row have been high."""

    def add(self, step: int, weights: Sequence[Tensor]) -> None:
        if self.open:
            self.open.join(Stretch(step, step, list(weights)))
        elif self.highs < self.settings.patience:
            self.open = Stretch(step, step, [weight.clone() for weight in weights])

    def observe(self, loss: float) -> None:
        """End the open stretch with this validation loss."""
        ended = self.open
        if ended is None:
            return
        self.open = None
        ended.mean = [mean.cpu() for mean in ended.mean]
        ended.loss = math.inf if math.isnan(loss) else loss
        if self.found:
            self._extend(self.found, ended)
        else:
            self._look_for_start(ended)

    def _look_for_start(self, ended: Stretch) -> None:
        """Open the valley if the oldest of the last `converge` losses is the lowest of them."""
        converge = self.settings.converge
        remembered = max(converge, self.settings.patience - 1)
        self.waiting = [*self.waiting, ended][-remembered:]
        latest = self.waiting[-converge:]
        losses = [stretch.loss for stretch in latest]
        if len(latest) < converge or losses[0] > min(losses):
            return

        self.limit = (1 + self.settings.tolerance) * fmean(losses)
        members = list(latest)
        for stretch in reversed(self.waiting[:-converge]):
            if stretch.loss > self.limit:
                break
            members.insert(0, stretch)
        self.waiting = []
        self.found = members[0]
        for stretch in members[1:]:
            self._extend(self.found, stretch)

    def _extend(self, found: Stretch, ended: Stretch) -> None:
        """Add a stretch to the valley. A high one waits until a low one follows it."""
        if self.waiting:
            self.waiting[0].join(ended)
        else:
            self.waiting = [ended]
        if ended.loss > self.limit:
            self.highs += 1
        else:
            self.highs = 0
            found.join(self.waiting.pop())


class SWAD(WeightAverage):
    """The average over the valley of the validation loss, which it must `observe` at every validation."""

    version = 2

    def __init__(self, backbone: nn.Module, settings: TrainSettings, batches: TrainingBatches) -> None:
        super().__init__(backbone, settings, batches)
        self.first = 0
        self.valley = Valley(settings.average)

    def after_step(self, trainer: Trainer, module: Any, outputs: Any, batch: Any) -> None:
        self.valley.add(self.step, [parameter.detach() for parameter in self.backbone.parameters()])

    def observe(self, loss: float) -> None:
        self.valley.observe(loss)

    def candidate(self, device: torch.device) -> nn.Module:
        """Return the valley's average. A run that ends before one is found gets its last stretch."""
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
    """Return the value with each stretch as a dict, which a checkpoint can hold."""
    if isinstance(value, list):
        return [_plain(member) for member in value]
    return vars(value) if isinstance(value, Stretch) else value


def _restored(value: Any) -> Any:
    if isinstance(value, list):
        return [_restored(member) for member in value]
    return Stretch(**value) if isinstance(value, dict) else value


def make_average(backbone: nn.Module, settings: TrainSettings, batches: TrainingBatches) -> WeightAverage | None:
    if settings.average.kind == "none":
        return None
    kind = SWAD if settings.average.kind == "swad" else WeightAverage
    return kind(backbone, settings, batches)
