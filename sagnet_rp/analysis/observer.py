"""A network under study: a run folder, `timm:NAME`, `timm:NAME=FILE`, or from Python any module."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from sagnet_rp.datasets.benchmarks import CATEGORIES
from sagnet_rp.errors import UserError, about
from sagnet_rp.loading.preprocessing import Preprocessing
from sagnet_rp.models.backbones import backbone_from, exact_name, pretrained_backbone, pretrained_config
from sagnet_rp.models.classifier import Forward, run_network
from sagnet_rp.models.hooks import with_features
from sagnet_rp.models.statistics import Head
from sagnet_rp.models.text import text_anchor
from sagnet_rp.models.weights import Weights
from sagnet_rp.runs.run import RunFolder, load_model

TIMM = "timm:"


@dataclass(frozen=True)
class Observer:
    name: str
    module: nn.Module
    preprocessing: Preprocessing
    forward: Forward
    classes: Sequence[str] | None = None
    """The names of the logits. Without them, 1,000 logits are taken for ImageNet's."""
    imagenet_head: nn.Linear | None = None
    """The backbone's original classifier, from the features to ImageNet's 1,000 classes."""

    def run(self, views: Iterable[Tensor], precision: str = "float32") -> tuple[Tensor, Tensor]:
        """Logits and features for batches of uint8 views, with this model's normalisation."""
        with about(self.name):
            return run_network(self.module, self._checked, self.preprocessing, views, precision)

    def _checked(self, images: Tensor) -> tuple[Tensor, Tensor]:
        try:
            outputs = self.forward(images)
        except (RuntimeError, AssertionError) as error:  # timm asserts a fixed input size
            raise UserError(f"it failed on input of shape {tuple(images.shape)}: {error}") from error
        if not isinstance(outputs[0], Tensor):
            raise UserError(f"it returns {type(outputs[0]).__name__}: wrap it so that it returns one tensor")
        return outputs

    def sized(self, size: int) -> "Observer":
        """For inputs of `size` px. Position embeddings are resampled, in place: not for a model that is borrowed."""
        if size != self.preprocessing.size:
            resizable = (part for part in self.module.modules() if hasattr(part, "set_input_size"))
            if (outermost := next(resizable, None)) is not None:
                outermost.set_input_size(img_size=(size, size))  # type: ignore[operator]
        return replace(self, preprocessing=replace(self.preprocessing, size=size))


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
    if "." in name and name not in timm.list_pretrained(name):
        raise UserError(f"{model}: timm has no weights of that name")
    if file is not None and not file.is_file():
        raise UserError(f"{file}: no such checkpoint file")


def open_model(model: str, device: torch.device, classes: Sequence[str] = ()) -> Observer:
    """`classes` names the outputs of a checkpoint file."""
    check_model(model)
    if model.startswith(TIMM):
        name, file = _split(model)
        network = _timm_network(name, file)
        observer = observe(network, model, classes=classes if file else ())
    else:
        observer = observe(_with_all_categories(RunFolder.of(model)), model)
    observer.module.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return observer


def _with_all_categories(folder: RunFolder) -> nn.Module:
    """A zero-shot model answers through the names of the 16 categories, as in model-vs-human."""
    model = load_model(folder.require_model())
    if folder.record.is_file() and (settings := folder.settings().model).tuning == "zero_shot":
        plain = settings.model_copy(update={"text": settings.text.model_copy(update={"names": {}})})
        anchor = text_anchor(plain, sorted(CATEGORIES), model.get_head().weight.shape[1])
        assert anchor.projection is not None
        model.classes = sorted(CATEGORIES)
        model.backbone.reset_classifier(len(CATEGORIES))
        model.set_head(Head(anchor.weight @ anchor.projection, anchor.bias))
    return model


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
        own = Observer("", module, model.preprocessing, model.with_features, model.classes, model.imagenet_head)
    elif hasattr(module, "pretrained_cfg") and hasattr(module, "forward_head"):
        own = Observer("", module, _timm_preprocessing(model.pretrained_cfg), partial(with_features, module, module))
    else:
        own = Observer("", module, _timm_preprocessing({}), partial(_with_last_input, module))
    usual = own.preprocessing
    preprocessing = replace(usual, mean=_channels(mean, usual.mean), std=_channels(std, usual.std))
    return replace(own, name=name or type(module).__name__, preprocessing=preprocessing, classes=classes or own.classes)


def _with_last_input(module: nn.Module, images: Tensor) -> tuple[Tensor, Tensor]:
    """The output, and the input of the linear layer that ends `module`; of a module that ends otherwise, the output."""
    last: dict[str, Tensor] = {}
    with ExitStack() as hooks:
        for part in module.modules():
            if isinstance(part, nn.Linear):
                hooks.enter_context(part.register_forward_hook(lambda _, x, y: last.update(input=x[0], output=y)))
        output = module(images.contiguous())  # a user's `view` may not take channels-last tensors
    return output, last["input"] if last.get("output") is output else output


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


def _timm_network(name: str, file: Path | None) -> nn.Module:
    """A ViT from a file runs at the size that it was saved at."""
    config = pretrained_config(name := exact_name(name, file))
    size = config.get("input_size", (224,))[-1]
    if file is None:
        return pretrained_backbone(name, size, 0, f"timm:{name}=FILE")
    weights = Weights.read(file)
    size = (config.get("fixed_input_size") and weights.vit_size) or size
    network = backbone_from(weights, name, size)
    network.pretrained_cfg["input_size"] = (3, size, size)
    return network
