"""What MODEL may be: a run folder, `timm:NAME`, `timm:NAME=FILE`, or from Python any module."""

import pickle
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from safetensors import SafetensorError
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from sagnet_rp.analysis.observer import Observer
from sagnet_rp.data.preprocessing import Preprocessing
from sagnet_rp.errors import UserError, first_few
from sagnet_rp.training.run_folder import RunFolder

TIMM = "timm:"


def check_model(model: str) -> None:
    """Refuse a mistyped MODEL at once, and not after the models before it have run."""
    if not model.startswith(TIMM):
        if not Path(model).expanduser().is_dir():
            raise UserError(f"{model} is no run folder. Give a network of your own as timm:NAME or timm:NAME=FILE")
        RunFolder(Path(model).expanduser()).require_model()
        return
    name, file = _split(model)
    if not timm.is_model(name):
        raise UserError(f"{model}: timm has no model {name!r}")
    if file is not None and not file.is_file():
        raise UserError(f"{file}: no such checkpoint file")


def open_model(model: str, device: torch.device, classes: Sequence[str] = ()) -> Observer:
    """`classes` names the outputs of a checkpoint file."""
    check_model(model)
    if model.startswith(TIMM):
        name, file = _split(model)
        network = _pretrained(name) if file is None else _from_checkpoint(name, file)
        observer = observe(network, model, classes=classes if file else ())
    else:
        from sagnet_rp.models.classifier import load_model  # Lightning takes seconds to import

        observer = observe(load_model(Path(model).expanduser()), model)
    observer.module.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return observer


def observe(
    module: nn.Module,
    name: str | None = None,
    *,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    classes: Sequence[str] = (),
) -> Observer:
    """A loaded run and a timm model bring their own normalisation and features.

    Any other module gets ImageNet's normalisation, and its features are the input of its last linear layer.
    """
    if not isinstance(module, nn.Module):
        raise UserError(
            f"the model must be a torch.nn.Module, not {type(module).__name__}; load_model(RUN) opens a run"
        )
    model: Any = module
    if isinstance(getattr(module, "preprocessing", None), Preprocessing):
        own = Observer("", module, model.preprocessing, module, model.embed, model.classes, model.imagenet_head)
    elif hasattr(module, "pretrained_cfg") and hasattr(module, "forward_head"):
        own = Observer("", module, _timm_preprocessing(model.pretrained_cfg), module, partial(_timm_features, module))
    else:
        own = Observer("", module, _timm_preprocessing({}), partial(_call, module), partial(_before_head, module))
    usual = own.preprocessing
    preprocessing = replace(usual, mean=_channels(mean, usual.mean), std=_channels(std, usual.std))
    return replace(own, name=name or type(module).__name__, preprocessing=preprocessing, classes=classes or own.classes)


def _call(module: nn.Module, images: Tensor) -> Tensor:
    return module(images.contiguous())  # a user's `view` may not take channels-last tensors


def _before_head(module: nn.Module, images: Tensor) -> Tensor:
    """The input of the linear layer that ends `module`; the output of a module that ends otherwise."""
    last: dict[str, Tensor] = {}
    with ExitStack() as hooks:
        for part in module.modules():
            if isinstance(part, nn.Linear):
                hooks.enter_context(part.register_forward_hook(lambda _, x, y: last.update(input=x[0], output=y)))
        output = _call(module, images)
    return last["input"] if last.get("output") is output else output


def _timm_features(network: Any, images: Tensor) -> Tensor:
    return network.forward_head(network.forward_features(images), pre_logits=True)


def _channels(given: Sequence[float] | None, default: Sequence[float]) -> tuple[float, ...]:
    """One number stands for all three channels."""
    values = np.ravel(default if given is None else given).astype(float).tolist()
    if len(values) not in (1, 3):
        raise UserError(f"mean and std each take one number or three, not {given}")
    return tuple(values * (3 // len(values)))


def _timm_preprocessing(config: dict[str, Any]) -> Preprocessing:
    return Preprocessing(
        size=config.get("input_size", (224,))[-1],
        crop=min(config.get("crop_pct") or 0.875, 1),
        mean=config.get("mean", IMAGENET_DEFAULT_MEAN),
        std=config.get("std", IMAGENET_DEFAULT_STD),
    )


def _split(model: str) -> tuple[str, Path | None]:
    name, has_file, file = model.removeprefix(TIMM).partition("=")
    return name, Path(file).expanduser() if has_file else None


def _pretrained(name: str) -> nn.Module:
    try:
        return timm.create_model(name, pretrained=True)
    except Exception as error:  # the hub's client raises its transport's errors, which share no base
        cause = str(error).strip().partition("\n")[0]
        raise UserError(f"cannot get the weights of timm:{name} ({cause}). Give a file as timm:{name}=FILE") from None


def _from_checkpoint(name: str, file: Path) -> nn.Module:
    """The head is as wide as the checkpoint's, and a wrapper's prefix such as `model.` is dropped."""
    try:
        state = timm.models.load_state_dict(str(file))
    except (RuntimeError, EOFError, LookupError, ValueError, AttributeError, pickle.UnpicklingError, SafetensorError):
        raise UserError(f"{file} is damaged, or is not a state dict of plain tensors") from None
    try:
        network: Any = timm.create_model(name)
    except RuntimeError as error:  # an unknown tag
        raise UserError(f"timm:{name}: {error}") from None
    first = next(iter(network.state_dict()))
    prefix = min((key.removesuffix(first) for key in state if key.endswith(first)), key=len, default="")
    state = {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}

    heads = network.pretrained_cfg.get("classifier") or "head"
    head = state.get(f"{heads if isinstance(heads, str) else heads[0]}.weight", ())
    if len(head) != network.num_classes:
        network = timm.create_model(name, num_classes=len(head))
    expected = network.state_dict()
    misfits = [
        key
        for key in {**expected, **state}
        if getattr(state.get(key), "shape", None) != getattr(expected.get(key), "shape", None)
        and not key.endswith("num_batches_tracked")  # older checkpoints have none
    ]
    if misfits:
        raise UserError(
            f"{file} does not fit timm:{name}: missing, extra or of another shape are {first_few(misfits, 3)}"
        )
    network.load_state_dict(state, strict=False)
    return network
