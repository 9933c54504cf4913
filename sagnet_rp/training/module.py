"""The Lightning module of ERM, SagNet and everything between."""

import math
from typing import Any, Self

import numpy as np
import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.modules.batchnorm import _BatchNorm

from sagnet_rp.layers.placement import PlacedLayers
from sagnet_rp.sagnet.adversary import Adversary
from sagnet_rp.sagnet.network import SagNet
from sagnet_rp.settings.train import TrainSettings

NOISE = 3  # the stream of random numbers after the data's two


class TrainingModule(LightningModule):
    """The content loss trains extractor and content head, the style loss the style head, the adversary the extractor.

    A batch is `(images, labels, domains, number)`. All noise is a function of the seed and that number.
    """

    def __init__(self, network: SagNet, settings: TrainSettings, layers: PlacedLayers | None = None) -> None:
        super().__init__()
        self.network, self.settings = network, settings
        self.layers = layers or PlacedLayers(network.backbone, [])
        self.adversary = Adversary(network.extractor, settings.model.adversary) if network.style_head else None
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
        images, labels, domains, number = batch
        torch.manual_seed(int(np.random.SeedSequence([self.settings.seed, NOISE, number]).generate_state(1)[0]))
        with self.layers.active(labels, domains) as context:
            features = self.network.extractor(images)
            logits = self.network.content_logits(features, number)
        losses = {"content": cross_entropy(logits, labels, label_smoothing=self.settings.model.label_smoothing)}
        losses |= context.losses
        total = sum(losses.values())
        if self.adversary:
            losses["style"], losses["adversarial"], carried = self._style_branch(features, labels, number)
            total = total + losses["style"] + carried
        return {
            "loss": total,
            "losses": {name: loss.detach() for name, loss in losses.items()},
            "correct": logits.argmax(1) == labels,
        }

    def _style_branch(self, features: Tensor, labels: Tensor, number: int) -> tuple[Tensor, Tensor, Tensor]:
        """The graph is cut at the style head's input, so the style loss stops there; the adversary's steps over."""
        assert self.adversary and self.network.style_head
        styled = self.network.style_input(features, number)
        cut = styled.detach().requires_grad_()
        logits = self.network.style_head(cut)
        adversarial = self.adversary.loss(logits)
        with torch.autocast(self.device.type, enabled=False):
            at_cut = torch.autograd.grad(adversarial, cut, retain_graph=True)
            gradients = torch.autograd.grad(styled, self.adversary.trained, at_cut, retain_graph=True)
        return cross_entropy(logits, labels), adversarial.detach(), self.adversary.carry(gradients)

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        loss.backward(inputs=[parameter for parameter in self.parameters() if parameter.requires_grad])

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        if self.adversary:
            self.adversary.deliver()

    def configure_optimizers(self) -> Any:
        chosen = self.settings.optimizer
        parameters: list[nn.Parameter] = [*self.network.parameters(), *self.layers.parameters()]
        faster: list[dict[str, Any]] = []
        if chosen.classifier_lr_factor != 1:  # an empty group would keep stored optimizer states from loading
            new = self.network._classifier_parameters()
            faster = [{"params": [p for p in parameters if p in new], "lr": chosen.classifier_lr_factor * chosen.lr}]
            parameters = [p for p in parameters if p not in new]
        optimizer: torch.optim.Optimizer
        if chosen.name == "adamw":
            groups, betas = [{"params": parameters}, *faster], (chosen.momentum, 0.999)
            optimizer = torch.optim.AdamW(groups, chosen.lr, betas, weight_decay=chosen.weight_decay, fused=True)
        else:
            # The authors give the adversary an SGD of its own, so what it trains decays twice.
            twice = set(self.adversary.trained if self.adversary else ())
            groups = [
                {"params": [p for p in parameters if p not in twice]},
                {"params": [p for p in parameters if p in twice], "weight_decay": 2 * chosen.weight_decay},
                *faster,
            ]
            optimizer = torch.optim.SGD(
                groups, chosen.lr, chosen.momentum, weight_decay=chosen.weight_decay, fused=True
            )
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: self._rate_factor(step))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def _rate_factor(self, step: int) -> float:
        chosen = self.settings.optimizer
        rise = min(1.0, (step + 1) / max(chosen.warmup_steps, 1))
        fall = (1 + math.cos(math.pi * step / self.settings.trainer.max_steps)) / 2
        return rise * fall if chosen.schedule == "cosine" else rise
