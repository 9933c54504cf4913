"""Low-rank changes to a frozen backbone (LoRA, Hu et al. 2022), through peft."""

from contextlib import ExitStack
from importlib.util import find_spec
from typing import Any

import torch
from torch import nn

from sagnet_rp.errors import UserError, first_few
from sagnet_rp.models.backbones import classifiers
from sagnet_rp.settings.model import LoraSettings


def add_lora(backbone: Any, settings: LoraSettings, size: int) -> None:
    """Afterwards the changes, which start at zero, and the classifier learn. All else is frozen."""
    if not find_spec("peft"):
        raise UserError("model.tuning lora needs an extra: pip install 'sagnet-rp[lora]'")
    from peft import LoraConfig, inject_adapter_in_model

    names = _targets(backbone, settings.targets)
    _require_called(backbone, names, size)
    pattern = "|".join(name.replace(".", r"\.") for name in names)  # peft would take a list for endings
    config = LoraConfig(r=settings.rank, lora_alpha=settings.alpha, target_modules=pattern)  # type: ignore[arg-type]
    inject_adapter_in_model(config, backbone)
    nn.ModuleList(classifiers(backbone)).requires_grad_()


def _require_called(backbone: Any, names: list[str], size: int) -> None:
    """A change acts only where its layer is called. EVA, BEiT and Swin V2 read `qkv.weight` unless told otherwise."""
    for part in backbone.modules():
        if hasattr(part, "qkv_bias_separate"):
            part.qkv_bias_separate = True
    idle = {backbone.get_submodule(name): name for name in names}
    with ExitStack() as hooks, torch.enable_grad():
        for layer in idle:
            hooks.enter_context(layer.register_forward_pre_hook(lambda layer, _: idle.pop(layer, None) and None))
        hooks.callback(backbone.train, backbone.training)
        total = backbone.eval()(torch.zeros(1, 3, size, size)).sum()
    gradients = torch.autograd.grad(total, [layer.weight for layer in idle], allow_unused=True) if idle else ()
    if read := [name for name, gradient in zip(idle.values(), gradients, strict=True) if gradient is not None]:
        raise UserError(
            f"model.lora.targets: this backbone reads the weights of {first_few(read, 3)} without calling them, so "
            "LoRA could not change those. Name other targets"
        )


def merge_lora(backbone: nn.Module) -> None:
    """Add each change to its layer's weight, which leaves the plain backbone."""
    from peft.tuners.lora import LoraLayer

    layer: Any
    for name, layer in list(backbone.named_modules()):
        if isinstance(layer, LoraLayer):
            layer.merge()
            backbone.set_submodule(name, layer.get_base_layer())


def _targets(backbone: Any, endings: list[str]) -> list[str]:
    """A subclass may pad or standardise its weight in a way of its own, which a merged change would not follow."""
    heads = classifiers(backbone)
    plain = [
        name
        for name, layer in backbone.named_modules()
        if (type(layer) is nn.Linear or (type(layer) is nn.Conv2d and layer.groups == 1)) and layer not in heads
    ]
    for ending in endings:
        if not any(f".{name}".endswith(f".{ending}") for name in plain):
            known = first_few([*dict.fromkeys(name.rpartition(".")[2] for name in plain)], 12)
            raise UserError(
                f"model.lora.targets: no linear layer or convolution ends in {ending!r}; choose from {known}"
            )
    if not plain:
        raise UserError("model.tuning: lora finds no plain linear layer or convolution in this backbone")
    return [name for name in plain if not endings or f".{name}".endswith(tuple(f".{ending}" for ending in endings))]
