"""The Lightning module of every method, where a network, an algorithm and an optimizer meet, and its batches."""

import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from pytorch_lightning import LightningDataModule, LightningModule
from torch import Tensor, nn
from torch.nn.functional import linear, pad
from torch.nn.modules.batchnorm import _BatchNorm

from sagnet_rp.algorithms.base import ERM, Algorithm, Batch, Output
from sagnet_rp.errors import UserError
from sagnet_rp.hardware import seed_noise
from sagnet_rp.layers.base import PlacedLayers
from sagnet_rp.layers.plugin import blamed
from sagnet_rp.loading.batches import TrainingBatches
from sagnet_rp.models.backbones import classifier_of
from sagnet_rp.models.hooks import POOLED, FeatureHooks
from sagnet_rp.sagnet.adversary import Adversary
from sagnet_rp.sagnet.network import SagNet
from sagnet_rp.settings.train import TrainSettings
from sagnet_rp.training.adaptation import UnlabelledBatch, UnlabelledBatches, adaptation_losses
from sagnet_rp.training.optimizers import Ascent, make_optimizer, rate_factor

NOISE = 3  # the stream of random numbers after the data's two


class Pass(NamedTuple):
    """What the style branch and the logs need of a call."""

    maps: Tensor
    """The extractor's output."""
    logits: Tensor
    labels: Tensor


class Passes:
    """Implements `Network`. Without `hooks` it gives no features."""

    def __init__(
        self,
        network: SagNet,
        layers: PlacedLayers,
        hooks: FeatureHooks | None,
        batch: Batch,
        number: int,
        unlabelled: Tensor | None,
    ) -> None:
        self.network, self.layers, self.hooks = network, layers, hooks
        self.batch, self.number, self.unlabelled = batch, number, unlabelled
        self.device = batch.images.device.type
        self.mixed = self.device != "meta" and torch.is_autocast_enabled(self.device)
        self.labelled: Pass | None = None
        """The first call whose labels are known. The unlabelled images join it, after the others."""
        self.logits: Tensor | None = None
        """Those of the first call on a whole batch."""
        self.layer_losses: dict[str, Tensor] = {}

    def __call__(self, images: Tensor, stages: Sequence[int] = (), labels: Tensor | None = None) -> Output:
        batch, count = self.batch, len(images)
        if labels is None and images is batch.images:
            labels = batch.labels
        is_first = self.labelled is None and labels is not None and torch.is_grad_enabled()
        seen_labels, seen_domains = batch.labels, batch.domains
        if is_first and self.unlabelled is not None:
            images, room = torch.cat([images, self.unlabelled]), (0, len(self.unlabelled))
            seen_labels, seen_domains = pad(seen_labels, room, value=-1), pad(seen_domains, room, value=batch.sources)

        reading: Any = self.hooks.reading([POOLED, *stages]) if self.hooks else nullcontext({})
        with self.autocast(), self.layers.active(seen_labels, seen_domains) as context, reading as taken:
            context.losses = self.layer_losses
            maps = self.network.extractor(images)
            logits = _exact(self.network.content_logits(maps, self.number))
        if is_first and labels is not None:
            self.labelled = Pass(maps, logits, labels)
        if len(images) > count:
            logits, taken = logits[:count], {place: values[:count] for place, values in taken.items()}
        if self.logits is None and count == len(batch.labels):
            self.logits = logits.detach()
        features = _exact(taken[POOLED].flatten(1)) if taken else logits.new_empty(count, 0)
        return Output(logits, features, {stage: taken[stage] for stage in stages})

    @property
    def classifier(self) -> Any:
        return classifier_of(self.network.backbone)

    def classify(self, features: Tensor) -> Tensor:
        return linear(features, self.classifier.weight.flatten(1), self.classifier.bias)

    def autocast(self, enabled: bool = True) -> Any:
        if not self.mixed:
            return nullcontext()
        return torch.autocast(self.device, torch.get_autocast_dtype(self.device), enabled)

    def of_labelled_images(self) -> Pass:
        """An algorithm that changed the images, and did not say what they show, costs a pass over the batch."""
        if self.labelled is None:
            self(self.batch.images)
        assert self.labelled
        return self.labelled


def _exact(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))


class TrainingModule(LightningModule):
    """The algorithm's losses train the network. SagNet's style branch, if there is one, adds its own two.

    A batch is `(images, labels, domains, number)`. All noise is a function of the seed and that number.
    """

    def __init__(
        self,
        network: SagNet,
        settings: TrainSettings,
        layers: PlacedLayers | None = None,
        algorithm: Algorithm | None = None,
        sources: int = 1,
    ) -> None:
        super().__init__()
        self.network, self.settings, self.sources = network, settings, sources
        self.layers = layers or PlacedLayers(network.backbone, [])
        self.adversary = Adversary(network.extractor, settings.model.adversary) if network.style_head else None
        self.algorithm = algorithm or ERM()
        self.hooks = None if type(self.algorithm) is ERM else FeatureHooks(network.backbone, settings.trainer.compile)
        self.ascent: Ascent | None = None
        self.to(memory_format=torch.channels_last)
        self.train()
        if settings.trainer.compile:
            torch._functorch.config.donated_buffer = False  # a part's graph is walked twice
            for part in filter(None, (network.extractor, network.content_head, network.style_head)):
                part.compile()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.settings.model.freeze_norm:
            for module in self.network.modules():
                if isinstance(module, _BatchNorm):
                    module.eval()
        return self

    def training_step(self, batch: Any, *args: Any) -> dict[str, Any]:
        images, labels, domains, number = batch[:4]
        unlabelled = getattr(batch, "unlabelled", None)
        length, smoothing = self.settings.trainer.max_steps, self.settings.model.label_smoothing
        given = Batch(images, labels, domains, self.sources, self.global_step, length, smoothing)
        if radius := self.settings.optimizer.sam:
            stateful = [self.layers, self.algorithm]
            self.ascent = Ascent(
                self, stateful, lambda: self._losses(given, number, unlabelled)[0], radius, self._loss_scale()
            )
        losses, passes = self._losses(given, number, unlabelled)
        total = sum(losses.values())
        if self.adversary and self._style_is_due():
            maps, _, shown = passes.of_labelled_images()
            style, adversarial, carried = self.adversary.branch(self.network, maps, shown, number, self._loss_scale())
            total = total + style + carried
            for name, loss in (("style", style), ("adversarial", adversarial)):
                losses[f"sagnet/{name}" if name in losses else name] = loss
        if self._trainer and self.trainer.world_size > 1:  # DDP waits for a gradient of every parameter
            idle = nn.ModuleList([self.layers, self.algorithm, *self._resting()])
            total = total + 0 * sum(parameter.sum() for parameter in idle.parameters())
        return {
            "loss": total,
            "losses": {name: loss.detach() for name, loss in losses.items()},
            "correct": None if passes.logits is None else passes.logits.argmax(1) == labels,
        }

    def _losses(self, batch: Batch, number: int, unlabelled: UnlabelledBatch | None) -> tuple[dict[str, Any], Passes]:
        seed = np.random.SeedSequence([self.settings.seed, NOISE, number]).generate_state(1)[0]
        seed_noise(int(seed), batch.images.device)
        passes = Passes(self.network, self.layers, self.hooks, batch, number, unlabelled.images if unlabelled else None)
        with passes.autocast(False), blamed(type(self.algorithm), "algorithm"):
            losses = self.algorithm(batch, passes)
        losses = _checked(losses, self.algorithm)
        if unlabelled and self.settings.adaptation:
            maps, logits, labels = passes.of_labelled_images()
            rows, head = slice(len(labels), None), self.network.content_head if self.network.sr else None
            losses |= adaptation_losses(unlabelled, logits[rows], maps[rows], head, self.settings.adaptation)
        with passes.autocast(False):
            losses |= {name: penalty() for name, penalty in self.network.penalties.items()}
        return losses | passes.layer_losses, passes

    def _style_is_due(self) -> bool:
        return self.global_step % self.settings.model.adversary.every == 0

    def _resting(self) -> list[nn.Module]:
        """The style branch, on a step that leaves it out."""
        return [] if self._style_is_due() else [*filter(None, (self.adversary, self.network.style_head))]

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        loss.backward(inputs=[parameter for parameter in self.parameters() if parameter.requires_grad])
        if self.ascent:
            self.ascent.undo()
            self.ascent = None
        for module in self.algorithm.modules():
            for name, buffer in module.named_buffers(recurse=False):
                setattr(module, name, self._shared(buffer.detach()))

    def _shared(self, buffer: Tensor) -> Tensor:
        """The mean over the devices, or the largest of whole numbers."""
        if not self._trainer or self.trainer.world_size == 1:
            return buffer
        return self.trainer.strategy.reduce(buffer.clone(), reduce_op="mean" if buffer.is_floating_point() else "max")

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        chosen = self.settings.optimizer
        if self.adversary and self._style_is_due():
            self.adversary.deliver(self._loss_scale())
        for part in self._resting():
            part.zero_grad()
        if chosen.clip is not None:
            if scaler := self._scaler():
                scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_([p for group in optimizer.param_groups for p in group["params"]], chosen.clip)
        if chosen.name != "sgd" and self.algorithm.restarts_optimizer(
            self.global_step, self.settings.trainer.max_steps
        ):
            optimizer.state.clear()

    def _scaler(self) -> Any:
        return self._trainer and getattr(self.trainer.precision_plugin, "scaler", None)

    def _loss_scale(self) -> Tensor | float:
        """What fp16 multiplies the loss by, so that small gradients survive."""
        scaler = self._scaler()
        return scaler.scale(torch.ones((), device=self.device)) if scaler else 1.0

    def configure_optimizers(self) -> Any:
        optimizer = make_optimizer(self.settings, self.network, self.layers, self.algorithm, self.adversary)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: rate_factor(self.settings, step))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


def _checked(losses: object, algorithm: Algorithm) -> dict[str, Tensor]:
    named = {"content": losses} if isinstance(losses, Tensor) else losses
    if isinstance(named, Mapping) and all(isinstance(loss, Tensor) and loss.numel() == 1 for loss in named.values()):
        if any(loss.requires_grad for loss in named.values()):
            return {str(name): loss.reshape(()) for name, loss in named.items()}
        problem = "returned no loss that depends on the network"
    else:
        problem = "must return scalar tensors by name, such as {'risk': loss}"
    code = inspect.unwrap(type(algorithm).forward).__code__
    raise UserError(f"algorithm: {code.co_filename}, line {code.co_firstlineno}: forward {problem}")


class BatchWithUnlabelled(NamedTuple):
    images: Tensor
    labels: Tensor
    domains: Tensor
    number: int
    unlabelled: UnlabelledBatch


class TrainingData(LightningDataModule):
    """Processes take turns at one endless sequence of batches, which a resumed run enters at its restored step."""

    def __init__(self, batches: TrainingBatches, unlabelled: UnlabelledBatches | None = None) -> None:
        super().__init__()
        self.batches, self.unlabelled = batches, unlabelled

    def train_dataloader(self) -> Iterable[Any]:
        trainer = self.trainer
        assert trainer
        per_step = trainer.accumulate_grad_batches * trainer.world_size
        numbers = _Numbers(trainer.global_step * per_step + trainer.global_rank, trainer.world_size)
        asked = numbers, trainer.strategy.root_device, trainer.max_steps * per_step
        loader = self.batches.loader(*asked)
        return _Pairs(loader, self.unlabelled.loader(*asked)) if self.unlabelled else loader

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        if not self.unlabelled:
            return self.batches.finish(batch, device)
        return BatchWithUnlabelled(*self.batches.finish(batch[0], device), self.unlabelled.finish(batch[1], device))


@dataclass(frozen=True)
class _Numbers:
    """It has no length, so Lightning sees one endless epoch; and it can be iterated afresh, which Lightning does."""

    first: int
    step: int

    def __iter__(self) -> Iterator[int]:
        return count(self.first, self.step)


class _Pairs:
    def __init__(self, *loaders: Iterable[Any]) -> None:
        self.loaders = loaders

    def __iter__(self) -> Iterator[Any]:
        return zip(*self.loaders, strict=True)
