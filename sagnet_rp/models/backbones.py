"""Backbones by name, with their starting weights."""

from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import timm
import torch
from timm.models import load_state_dict, split_model_name_tag
from torch import Tensor, nn

from sagnet_rp.errors import UserError
from sagnet_rp.models.alexnet import WEIGHTS, AlexNet
from sagnet_rp.settings.model import ModelSettings

IMAGENET_CLASSES = 1000
OPEN_CLIP_FILE = "open_clip_model.safetensors"
"""It holds both towers, so one download serves timm and open_clip."""


@dataclass(frozen=True)
class Start:
    """A backbone with a new classifier."""

    backbone: Any
    imagenet_head: nn.Linear | None
    """The 1,000-way classifier that came with its weights."""


def check_backbone(name: str) -> None:
    if name == "alexnet":
        return
    architecture, tag = split_model_name_tag(name)
    if not timm.is_model(architecture):
        near = get_close_matches(architecture, ["alexnet", *timm.list_models()], n=8, cutoff=0.4)
        raise UserError(
            f"model.backbone: unknown backbone {name!r}; choose from {', '.join(near or ['resnet18', 'alexnet'])} "
            "or another name in timm.list_models()"
        )
    if tag and name not in (known := timm.list_pretrained(f"{architecture}.*")):
        raise UserError(f"model.backbone: {architecture} has no weights {tag!r}; choose from {', '.join(known)}")


def weight_tag(settings: ModelSettings) -> str:
    """The name of the starting weights."""
    if settings.weights != "pretrained":
        return Path(settings.weights).name
    architecture, _ = split_model_name_tag(settings.backbone)
    return f"{architecture}.{_config(settings.backbone).get('tag')}"


def size_arguments(name: str, size: int) -> dict[str, Any]:
    """What `timm.create_model` needs for this input size."""
    return {"img_size": size} if _config(name).get("fixed_input_size") else {}


def empty_backbone(name: str, classes: int, size: int, dropout: float = 0.0, **options: Any) -> Any:
    """A backbone with random weights, unless timm's `options` say otherwise."""
    if name == "alexnet":
        return AlexNet(classes, dropout)
    return timm.create_model(name, num_classes=classes, drop_rate=dropout, **size_arguments(name, size), **options)


def start_backbone(settings: ModelSettings, classes: int, size: int) -> Start:
    """Weights that cannot be had are an error, never a random start."""
    check_backbone(settings.backbone)
    if settings.weights == "random":
        return Start(empty_backbone(settings.backbone, classes, size, settings.dropout), None)
    backbone = _downloaded(settings, size) if settings.weights == "pretrained" else _from_file(settings, size)
    head = backbone.get_classifier()
    backbone.reset_classifier(classes)
    return Start(backbone, head if isinstance(head, nn.Linear) and head.out_features == IMAGENET_CLASSES else None)


def _config(name: str) -> dict[str, Any]:
    if name == "alexnet":
        return AlexNet.pretrained_cfg
    config = timm.get_pretrained_cfg(name)
    return config.to_dict() if config else {}


def _downloaded(settings: ModelSettings, size: int) -> Any:
    name = settings.backbone
    try:
        if name == "alexnet":
            return _with_state(settings, size, WEIGHTS.get_state_dict(check_hash=True, weights_only=True))
        config = _config(name)
        source = (
            {"hf_hub_filename": OPEN_CLIP_FILE} if name.startswith("vit_") and config.get("tag") == "openai" else {}
        )
        classes = config.get("num_classes", 0)
        return empty_backbone(name, classes, size, settings.dropout, pretrained=True, pretrained_cfg_overlay=source)
    except Exception as error:  # the hub's client raises its own, its HTTP library's and the system's errors
        cause = str(error).strip().partition("\n")[0]
        raise UserError(
            f"model.weights: the pretrained weights of {name} cannot be had ({type(error).__name__}: {cause}).\n"
            "Give a local file with --model.weights FILE, or start from nothing with --model.weights random"
        ) from None


def _from_file(settings: ModelSettings, size: int) -> Any:
    path = Path(settings.weights).expanduser()
    if not path.is_file():
        raise UserError(f"model.weights: {settings.weights!r} is no file; give a file, pretrained or random")
    try:
        state = load_state_dict(str(path), weights_only=True)
    except Exception:  # each format has its own errors for a damaged file
        raise UserError(f"model.weights: {path} is damaged, or is not a file of plain tensors") from None
    try:
        return _with_state(settings, size, state)
    except (RuntimeError, KeyError, ValueError) as error:
        cause = " ".join(str(error).split())[:200]
        raise UserError(f"model.weights: {path} does not fit {settings.backbone}: {cause}") from None


def _with_state(settings: ModelSettings, size: int, state: dict[str, Tensor]) -> Any:
    """Loads strictly. The classifier may have any number of classes, or be absent."""
    if not state:
        raise ValueError("it holds no tensors")
    names = _config(settings.backbone).get("classifier", "")
    classes = len(state.get(f"{names if isinstance(names, str) else names[0]}.weight", torch.empty(0)))
    if settings.backbone == "alexnet":
        backbone = AlexNet(classes or 1, settings.dropout)
        backbone.load_state_dict(backbone.classifier[-1].state_dict(prefix="classifier.6.") | state)
        return backbone
    source = {"state_dict": state, "num_classes": classes, "custom_load": False, "source": ""}
    return empty_backbone(
        settings.backbone, classes, size, settings.dropout, pretrained=True, pretrained_cfg_overlay=source
    )
