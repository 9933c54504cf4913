"""The one optimizer of a run, and its schedule. Stored optimizer states depend on the order of its groups."""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from timm.models import group_parameters
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from sagnet_rp.algorithms.base import Algorithm
from sagnet_rp.errors import UserError
from sagnet_rp.sagnet.adversary import Adversary
from sagnet_rp.sagnet.network import SagNet
from sagnet_rp.settings.train import OptimizerSettings, TrainSettings


def make_optimizer(
    settings: TrainSettings, network: SagNet, layers: nn.Module, algorithm: Algorithm, adversary: Adversary | None
) -> torch.optim.Optimizer:
    """Return the run's optimizer. It is fused, which lets `TrainingModule` see fp16's gradients still scaled."""
    chosen = settings.optimizer
    parameters: list[nn.Parameter] = [p for p in (*network.parameters(), *layers.parameters()) if p.requires_grad]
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
        return kind(_refined(groups, chosen, network), chosen.lr, betas, weight_decay=chosen.weight_decay, fused=True)
    # The authors give the adversary an SGD of its own, so what it trains decays twice.
    twice = set(adversary.trained if adversary else ())
    groups = [
        {"params": [p for p in parameters if p not in twice]},
        {"params": [p for p in parameters if p in twice], "weight_decay": 2 * chosen.weight_decay},
        *further,
    ]
    return _SGD(
        _refined(groups, chosen, network), chosen.lr, chosen.momentum, weight_decay=chosen.weight_decay, fused=True
    )


def _refined(groups: list[dict[str, Any]], chosen: OptimizerSettings, network: SagNet) -> list[dict[str, Any]]:
    """Return the groups, each split by its parameters' depth and by whether they decay."""
    if chosen.layer_decay == 1 and chosen.decay_norms:
        return groups
    depths = _depths(network) if chosen.layer_decay != 1 else {}
    named = tuple(getattr(network.backbone, "no_weight_decay", set)())
    embeddings = {p for name, p in network.backbone.named_parameters() if name.endswith((*named, "reg_token"))}
    refined = []
    for group in groups:
        parts = defaultdict(list)
        for p in group["params"]:
            parts[depths.get(p, 0), chosen.decay_norms or (p.ndim > 1 and p not in embeddings)].append(p)
        for (depth, decays), members in parts.items():
            rate = group.get("lr", chosen.lr) * chosen.layer_decay**depth
            refined.append(group | {"params": members, "lr": rate} | ({} if decays else {"weight_decay": 0.0}))
    return sorted(refined, key=lambda group: -group["lr"])  # the first group's rate is the one that is logged


def _depths(network: SagNet) -> dict[nn.Parameter, int]:
    """Return how many of timm's blocks lie above each parameter. The style head's are those of the content head."""
    backbone = network.backbone
    if not hasattr(backbone, "group_matcher"):
        raise UserError("optimizer.layer_decay: this model has no blocks to decay over, so leave it at 1")
    numbers = group_parameters(backbone, backbone.group_matcher(coarse=False), reverse=True)
    depths = {p: max(numbers.values()) - numbers[name] for name, p in backbone.named_parameters()}
    if network.style_head:
        pairs = zip(network.content_head.parameters(), network.style_head.parameters(), strict=True)
        depths |= {twin: depths[parameter] for parameter, twin in pairs}
    return depths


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


class Ascent:
    """Moves the weights uphill by `radius` for a second pass. `undo` follows that pass's backward.

    Both passes start from the same buffers, and what is kept is the first pass's, taken at the true weights.
    """

    def __init__(
        self,
        module: nn.Module,
        stateful: list[nn.Module],
        losses: Callable[[], dict[str, Tensor]],
        radius: float,
        scale: Tensor | float = 1.0,
    ) -> None:
        """Move the weights uphill. The move is normalised, so fp16's `scale` cancels, and an overflow makes none."""
        self.owners = [*stateful, *(part for part in module.modules() if isinstance(part, _NormBase))]
        before = self._copy_buffers()
        trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
        value = scale * torch.stack([*losses().values()]).sum()
        with torch.autocast(value.device.type, enabled=False):
            found = torch.autograd.grad(value, trained, allow_unused=True)
        self.buffers = self._copy_buffers()
        self._set_buffers(before)
        self.moved: list[Tensor] = [p for p, gradient in zip(trained, found, strict=True) if gradient is not None]
        gradients = [gradient for gradient in found if gradient is not None]
        with torch.no_grad():
            self.weights = [parameter.clone() for parameter in self.moved]
            length = nn.utils.get_total_norm(gradients)
            if isinstance(scale, Tensor):
                length = length.nan_to_num(math.inf, math.inf)
                gradients = [one.nan_to_num(0, 0, 0) for one in gradients]
            torch._foreach_add_(self.moved, torch._foreach_mul(gradients, radius / (length + 1e-12)))
        torch.clear_autocast_cache()  # it holds 16-bit copies of the weights as they were

    @torch.no_grad()
    def undo(self) -> None:
        torch._foreach_copy_(self.moved, self.weights)
        self._set_buffers(self.buffers)

    def _copy_buffers(self) -> list[Tensor]:
        return [buffer.detach().clone() for owner in self.owners for buffer in owner.buffers()]

    @torch.no_grad()
    def _set_buffers(self, values: list[Tensor]) -> None:
        for buffer, value in zip([buffer for owner in self.owners for buffer in owner.buffers()], values, strict=True):
            buffer.copy_(value)
