"""The Lightning module of every method, where a network, an algorithm and an optimizer meet, and its batches."""

import copy
import inspect
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from pytorch_lightning import LightningDataModule, LightningModule
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from sagnet_rp.algorithms.base import ERM, Algorithm, Batch, TargetBatch
from sagnet_rp.errors import UserError
from sagnet_rp.hardware import seed_noise
from sagnet_rp.layers.base import PlacedLayers
from sagnet_rp.layers.plugin import blamed
from sagnet_rp.loading.batches import TrainingBatches
from sagnet_rp.loading.preprocessing import Preprocessing
from sagnet_rp.models.hooks import FeatureHooks
from sagnet_rp.sagnet.adversary import Adversary
from sagnet_rp.sagnet.network import SagNet
from sagnet_rp.settings.train import TrainSettings
from sagnet_rp.training.optimizers import Ascent, make_optimizer, rate_factor
from sagnet_rp.training.passes import NetworkParts, Passes
from sagnet_rp.training.target import UnlabelledBatch, UnlabelledBatches, adaptation_losses

NOISE = 3  # the stream of random numbers after the data's two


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
        preprocessing: Preprocessing | None = None,
    ) -> None:
        super().__init__()
        self.network, self.settings, self.sources = network, settings, sources
        self.layers = layers or PlacedLayers(network.backbone, [])
        self.adversary = Adversary(network.extractor, settings.model.adversary) if network.style_head else None
        self.algorithm = algorithm or ERM()
        self.hooks = None if type(self.algorithm) is ERM else FeatureHooks(network.backbone, settings.trainer.compile)
        self.teacher = copy.deepcopy(network.backbone).requires_grad_(False) if self.algorithm.teacher_decay else None
        self.parts = NetworkParts(
            network, self.layers, self.hooks, self.teacher, preprocessing, self.algorithm.second_order
        )
        self.ascent: Ascent | None = None
        _unstride_narrow_convolutions(self)
        self.to(memory_format=torch.channels_last)
        self.train()
        if settings.trainer.compile:
            torch._functorch.config.donated_buffer = False  # a part's graph is walked twice
            for part in filter(None, (network.extractor, network.content_head, network.style_head)):
                part.compile()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.teacher is not None:
            self.teacher.eval()
        if self.settings.model.freeze_norm:
            for module in self.network.modules():
                if isinstance(module, _BatchNorm):
                    module.eval()
        return self

    @property
    def kept(self) -> nn.Module:
        """The backbone that is validated and saved."""
        return self.teacher if self.teacher is not None and self.algorithm.saves_teacher else self.network.backbone

    def training_step(self, batch: Any, *args: Any) -> dict[str, Any]:
        number = batch[3]
        unlabelled = getattr(batch, "unlabelled", None)
        given = self._algorithms_batch(batch, unlabelled)
        if radius := self.settings.optimizer.sam:
            stateful = [self.layers, self.algorithm]
            self.ascent = Ascent(
                self, stateful, lambda: self._losses(given, number, unlabelled)[0], radius, self._loss_scale()
            )
        losses, passes = self._losses(given, number, unlabelled)
        total = sum(losses.values())

        if self.adversary and self._style_is_due():
            maps, _, labels = passes.of_labelled_images()
            style, adversarial, carried = self.adversary.branch(self.network, maps, labels, number, self._loss_scale())
            total = total + style + carried
            for name, loss in (("style", style), ("adversarial", adversarial)):
                losses[f"sagnet/{name}" if name in losses else name] = loss
        if self._trainer and self.trainer.world_size > 1:  # DDP waits for a gradient of every parameter
            idle = nn.ModuleList([self.layers, self.algorithm, *self._resting()])
            total = total + 0 * sum(parameter.sum() for parameter in idle.parameters())
        return {
            "loss": total,
            "losses": {name: loss.detach() for name, loss in losses.items()},
            "correct": None if passes.logits is None else passes.logits.argmax(1) == given.labels,
        }

    def _algorithms_batch(self, batch: Any, unlabelled: UnlabelledBatch | None) -> Batch:
        images, labels, domains = batch[:3]
        return Batch(
            images,
            labels,
            domains,
            self.sources,
            step=self.global_step,
            steps=self.settings.trainer.max_steps,
            label_smoothing=self.settings.model.label_smoothing,
            rate=self.settings.optimizer.lr * self._rate_share(self.global_step),
            second_view=getattr(batch, "second_view", None),
            target=TargetBatch(unlabelled.images, unlabelled.labels) if unlabelled else None,
        )

    def _losses(self, batch: Batch, number: int, unlabelled: UnlabelledBatch | None) -> tuple[dict[str, Any], Passes]:
        """Return every loss but the style branch's, and the passes that made them."""
        seed = np.random.SeedSequence([self.settings.seed, NOISE, number]).generate_state(1)[0]
        seed_noise(int(seed), batch.images.device)
        passes = Passes(self.parts, batch, number, self._inner_step)
        with passes.autocast(False), blamed(type(self.algorithm), "algorithm"):
            losses = self.algorithm(batch, passes)
        losses = _checked(losses, self.algorithm)

        if unlabelled and self.settings.adaptation:
            maps, output, labels = passes.of_labelled_images()
            rows = slice(len(labels), None)
            plain_head = self.network.content_head if self.network.sr else None
            if self.algorithm.learns_target_labels:
                unlabelled = unlabelled.without_given_labels()
            losses |= adaptation_losses(
                unlabelled, output.logits[rows], maps[rows], plain_head, self.settings.adaptation
            )
        with passes.autocast(False):
            losses |= {name: penalty() for name, penalty in self.network.penalties.items()}
        return losses | passes.layer_losses, passes

    def _inner_step(self, loss: Tensor) -> None:
        """Take a step of the optimizer on the backbone, which Lightning does not count."""
        if not self.algorithm.takes_inner_steps:
            raise UserError("algorithm: network.step needs the attribute takes_inner_steps = True")
        parameters = [parameter for parameter in self.network.backbone.parameters() if parameter.requires_grad]
        scale = self._loss_scale()
        gradients = torch.autograd.grad(scale * loss, parameters, materialize_grads=True)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = torch.empty_like(parameter).copy_(gradient / scale).nan_to_num_(0, 0, 0)
        if self.settings.optimizer.clip is not None:
            nn.utils.clip_grad_norm_(parameters, self.settings.optimizer.clip)
        optimizer = self.trainer.optimizers[0]
        optimizer.step()
        optimizer.zero_grad()
        torch.clear_autocast_cache()  # it holds 16-bit copies of the weights as they were

    def _rate_share(self, step: int) -> float:
        return rate_factor(self.settings, step) * self.algorithm.rate_share(step, self.settings.trainer.max_steps)

    def _style_is_due(self) -> bool:
        return self.global_step % self.settings.model.adversary.every == 0

    def _resting(self) -> list[nn.Module]:
        """Return the style branch on a step that leaves it out, and otherwise nothing."""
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
        """Return the buffer's mean over the devices, or the largest if it holds whole numbers."""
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

    def optimizer_step(self, *args: Any, **options: Any) -> None:
        step = self.global_step + 1
        super().optimizer_step(*args, **options)
        with torch.no_grad(), blamed(type(self.algorithm), "algorithm"):
            if self.teacher is not None and (decay := self.algorithm.teacher_decay):
                share = max(1 - decay, 1 / step)  # an equal average at first
                torch._foreach_lerp_(_floating_state(self.teacher), _floating_state(self.network.backbone), share)
            if type(self.algorithm).after_step is not Algorithm.after_step:
                self.algorithm.after_step([p for p in self.network.backbone.parameters() if p.requires_grad], step)

    def _scaler(self) -> Any:
        return self._trainer and getattr(self.trainer.precision_plugin, "scaler", None)

    def _loss_scale(self) -> Tensor | float:
        """Return what fp16 multiplies the loss by, so that small gradients survive."""
        scaler = self._scaler()
        return scaler.scale(torch.ones((), device=self.device)) if scaler else 1.0

    def configure_optimizers(self) -> Any:
        optimizer = make_optimizer(self.settings, self.network, self.layers, self.algorithm, self.adversary)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: self._rate_share(step))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


def _floating_state(module: nn.Module) -> list[Tensor]:
    return [value for value in module.state_dict().values() if value.is_floating_point()]


def _unstride_narrow_convolutions(module: nn.Module) -> None:
    """Make narrow strided 1 x 1 convolutions skip their pixels beforehand, which computes the same.

    With AVX2, oneDNN writes past its buffer in the weight gradient of one with fewer than 8 channels that come last.
    """
    for conv in (part for part in module.modules() if isinstance(part, nn.Conv2d)):
        is_strided_pointwise = conv.kernel_size == (1, 1) and conv.stride != (1, 1) and conv.padding == (0, 0)
        if is_strided_pointwise and conv.weight.shape[1] < 8:
            conv.register_forward_pre_hook(partial(_skip_pixels, conv.stride))
            conv.stride = (1, 1)


def _skip_pixels(stride: tuple[int, ...], conv: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0][..., :: stride[0], :: stride[1]]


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


class FullBatch(NamedTuple):
    images: Tensor
    labels: Tensor
    domains: Tensor
    number: int
    unlabelled: UnlabelledBatch | None
    second_view: Tensor | None


class TrainingData(LightningDataModule):
    """Processes take turns at one endless sequence of batches, which a resumed run enters at its restored step."""

    def __init__(
        self, batches: TrainingBatches, unlabelled: UnlabelledBatches | None = None, twice: bool = False
    ) -> None:
        """With `twice`, each batch is augmented a second time."""
        super().__init__()
        self.batches, self.unlabelled, self.twice = batches, unlabelled, twice

    def train_dataloader(self) -> Iterable[Any]:
        trainer = self.trainer
        assert trainer
        per_step = trainer.accumulate_grad_batches * trainer.world_size
        numbers = _Numbers(trainer.global_step * per_step + trainer.global_rank, trainer.world_size)
        asked = numbers, trainer.strategy.root_device, trainer.max_steps * per_step
        loader = self.batches.loader(*asked)
        further = [self.unlabelled.loader(*asked)] if self.unlabelled else []
        further += [self.batches.again().loader(*asked)] if self.twice else []
        return _Pairs(loader, *further) if further else loader

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        if not self.unlabelled and not self.twice:
            return self.batches.finish(batch, device)
        unlabelled = self.unlabelled.finish(batch[1], device) if self.unlabelled else None
        second = self.batches.finish(batch[-1], device).images if self.twice else None
        return FullBatch(*self.batches.finish(batch[0], device), unlabelled, second)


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
