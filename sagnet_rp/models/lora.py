"""Low-rank changes to a frozen backbone (LoRA, Hu et al. 2022), through peft."""

from importlib.util import find_spec
from typing import Any

from torch import nn

from sagnet_rp.errors import UserError, first_few
from sagnet_rp.models.backbones import classifiers
from sagnet_rp.settings.model import LoraSettings


def add_lora(backbone: Any, settings: LoraSettings) -> None:
    """Afterwards the changes, which start at zero, and the classifier learn. All else is frozen."""
    if not find_spec("peft"):
        raise UserError("model.tuning lora needs an extra: pip install 'sagnet-rp[lora]'")
    from peft import LoraConfig, inject_adapter_in_model

    names = _targets(backbone, settings.targets)
    pattern = "|".join(name.replace(".", r"\.") for name in names)  # peft would take a list for endings
    config = LoraConfig(r=settings.rank, lora_alpha=settings.alpha, target_modules=pattern)  # type: ignore[arg-type]
    inject_adapter_in_model(config, backbone)
    nn.ModuleList(classifiers(backbone)).requires_grad_()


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
