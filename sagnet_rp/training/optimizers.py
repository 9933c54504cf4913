"""The one optimizer of a run, and its schedule. Stored optimizer states depend on the order of its groups."""

import math
from typing import Any

import torch
from torch import nn

from sagnet_rp.algorithms.base import Algorithm
from sagnet_rp.sagnet.adversary import Adversary
from sagnet_rp.sagnet.network import SagNet
from sagnet_rp.settings.train import TrainSettings


def make_optimizer(
    settings: TrainSettings, network: SagNet, layers: nn.Module, algorithm: Algorithm, adversary: Adversary | None
) -> torch.optim.Optimizer:
    """Always a fused one: `TrainingModule` counts on that to see fp16's gradients before they are unscaled."""
    chosen = settings.optimizer
    parameters: list[nn.Parameter] = [*network.parameters(), *layers.parameters()]
    further: list[dict[str, Any]] = []  # an empty group would keep stored optimizer states from loading
    if chosen.classifier_lr_factor != 1:
        new = network._classifier_parameters()
        further.append({"params": [p for p in parameters if p in new], "lr": chosen.classifier_lr_factor * chosen.lr})
        parameters = [p for p in parameters if p not in new]
    if own := [p for p in algorithm.parameters() if p.requires_grad]:
        further.append({"params": own, "lr": algorithm.rate_factor * chosen.lr})
    if chosen.name != "sgd":
        kind = torch.optim.AdamW if chosen.name == "adamw" else torch.optim.Adam
        groups, betas = [{"params": parameters}, *further], (chosen.momentum, 0.999)
        return kind(groups, chosen.lr, betas, weight_decay=chosen.weight_decay, fused=True)
    # The authors give the adversary an SGD of its own, so what it trains decays twice.
    twice = set(adversary.trained if adversary else ())
    groups = [
        {"params": [p for p in parameters if p not in twice]},
        {"params": [p for p in parameters if p in twice], "weight_decay": 2 * chosen.weight_decay},
        *further,
    ]
    return _SGD(groups, chosen.lr, chosen.momentum, weight_decay=chosen.weight_decay, fused=True)


class _SGD(torch.optim.SGD):
    """Starts momentum at zero, which is the same sum. The fused kernel's own start is lost if fp16 skips that step."""

    def _init_group(self, group: dict[str, Any], *lists: Any) -> Any:
        for parameter in group["params"]:
            if group["momentum"] and parameter.grad is not None and "momentum_buffer" not in self.state[parameter]:
                self.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return super()._init_group(group, *lists)


def rate_factor(settings: TrainSettings, step: int) -> float:
    chosen = settings.optimizer
    rise = min(1.0, (step + 1) / max(chosen.warmup_steps, 1))
    fall = (1 + math.cos(math.pi * step / settings.trainer.max_steps)) / 2
    return rise * fall if chosen.schedule == "cosine" else rise
