"""Backbones by name, with their starting weights."""

import re
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any, ClassVar

import timm
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.models import split_model_name_tag
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torchvision import models

from sagnet_rp.errors import UserError, about, first_few, first_line
from sagnet_rp.files.progress import notice
from sagnet_rp.files.text import read_text
from sagnet_rp.models.open_clip_names import OPEN_CLIP_FILE, timm_name, twin_of
from sagnet_rp.models.weights import Weights, described, weights_file
from sagnet_rp.settings.model import ModelSettings

WEIGHTS = models.AlexNet_Weights.IMAGENET1K_V1
OPEN_CLIP_HEADS = ("visual.attnpool.c_proj.weight", "visual.head.proj.weight")
IMAGENET_CLASSES = 1000


class AlexNet(models.AlexNet):
    pretrained_cfg: ClassVar[dict[str, Any]] = {
        "mean": IMAGENET_DEFAULT_MEAN,
        "std": IMAGENET_DEFAULT_STD,
        "first_conv": "features.0",
        "classifier": "classifier.6",
        "tag": "IMAGENET1K_V1",
    }
    feature_info: ClassVar[list[dict[str, Any]]] = [
        {"module": "features.1", "reduction": 4, "num_chs": 64},
        {"module": "features.4", "reduction": 8, "num_chs": 192},
        {"module": "features.11", "reduction": 16, "num_chs": 256},
    ]

    def forward_features(self, images: Tensor) -> Tensor:
        return self.features(images)

    def forward_head(self, features: Tensor, pre_logits: bool = False) -> Tensor:
        return (self.classifier[:-1] if pre_logits else self.classifier)(self.avgpool(features).flatten(1))

    def get_classifier(self) -> nn.Module:
        return self.classifier[-1]

    def reset_classifier(self, num_classes: int) -> None:
        self.classifier[-1] = nn.Linear(self.classifier[-1].in_features, num_classes)


@dataclass(frozen=True)
class Start:
    """A backbone with a classifier for a run's classes."""

    backbone: Any
    imagenet_head: nn.Linear | None = None
    """The 1,000-way classifier that came with its weights."""
    kept: list[int] = field(default_factory=list)
    """The classes whose rows of the classifier come from an earlier run."""


class WithoutInitialisation(TorchFunctionMode):
    """Skips the random filling of weights that a strict load will replace. For a ViT that is most of the time."""

    FILLS = frozenset({"uniform_", "kaiming_uniform_", "normal_", "erfinv_", "mul_", "add_", "clamp_"})

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        filled = args[0] if args else kwargs.get("tensor")
        if isinstance(filled, nn.Parameter) and getattr(func, "__name__", "") in self.FILLS:
            return filled
        return func(*args, **kwargs)


def check_backbone(name: str) -> None:
    if name == "alexnet" or (":" in name and twin_of(name)):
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


def exact_name(name: str, file: Path | None = None) -> str:
    """timm's QuickGELU twin of a CLIP, where its config or the files beside the weights say that they need it."""
    architecture, tag = split_model_name_tag(name)
    twin = architecture.replace("_clip_", "_clip_quickgelu_")
    if twin == architecture or not timm.is_model(twin):
        return name
    if file and (own := described(file).backbone):  # a run of ours keeps what it was trained with
        return own if own.startswith(twin) else name
    said = " ".join(read_text(config) for config in file.parent.glob("*config.json")) if file else ""
    said += str(pretrained_config(name).get("notes"))
    if not re.search(r'natively QuickGELU|_quickgelu_|"quick_gelu":\s*true', said):
        return name
    return f"{twin}.{tag}" if f"{twin}.{tag}" in timm.list_pretrained(f"{twin}.*") else twin


def check_patches(backbone: Any, size: int) -> None:
    """A transformer drops the rows and columns that do not fill a patch."""
    cutter = getattr(getattr(backbone, "patch_embed", None), "proj", None)
    if isinstance(cutter, nn.Conv2d) and cutter.kernel_size == cutter.stride and size % (patch := cutter.stride[0]):
        below = size - size % patch
        raise UserError(
            f"data.size: this backbone takes patches of {patch} px, and would crop {size} px to {below}. "
            f"Choose a multiple of {patch}, such as {below + patch}"
        )


def weight_tag(settings: ModelSettings) -> str:
    """The name of the starting weights."""
    if settings.weights != "pretrained":
        return Path(settings.weights).name
    if ":" in settings.backbone:
        return settings.backbone
    architecture, _ = split_model_name_tag(settings.backbone)
    return f"{architecture}.{pretrained_config(settings.backbone).get('tag')}"


def pretrained_config(name: str) -> dict[str, Any]:
    """What timm knows of a backbone's weights."""
    if name == "alexnet":
        return AlexNet.pretrained_cfg
    config = timm.get_pretrained_cfg(timm_name(name))
    return (config.to_dict() if config else {}) | (twin_of(name)[1] if ":" in name else {})


def size_arguments(name: str, size: int) -> dict[str, Any]:
    """What `timm.create_model` needs for this input size."""
    return {"img_size": size} if pretrained_config(name).get("fixed_input_size") else {}


def empty_backbone(name: str, classes: int, size: int, dropout: float = 0.0, **options: Any) -> Any:
    """A backbone with random weights, unless timm's `options` say otherwise."""
    if name == "alexnet":
        return AlexNet(classes, dropout)
    if ":" in name:
        options["pretrained_cfg_overlay"] = twin_of(name)[1] | options.get("pretrained_cfg_overlay", {})
    return timm.create_model(
        timm_name(name), num_classes=classes, drop_rate=dropout, **size_arguments(name, size), **options
    )


def classifiers(backbone: Any) -> list[Any]:
    """A distilled ViT has two."""
    found = backbone.get_classifier()
    return list(found) if isinstance(found, tuple) else [found]


def classifier_of(backbone: Any) -> Any:
    """The last layer; the first of a distilled ViT's two."""
    return classifiers(backbone)[0]


def classifier_prefixes(backbone: Any) -> tuple[str, ...]:
    """What the classifiers' keys in the state dict begin with."""
    heads = classifiers(backbone)
    return tuple(f"{name}." for name, module in backbone.named_modules() if module in heads)


def start_backbone(settings: ModelSettings, classes: Sequence[str] | int, size: int) -> Start:
    """Weights that cannot be had are an error, never a random start.

    `classes` are their names, by which an earlier run's classifier is kept, or just their number.
    """
    name, count = settings.backbone, classes if isinstance(classes, int) else len(classes)
    check_backbone(name)
    if settings.weights == "random":
        return Start(empty_backbone(name, count, size, settings.dropout))
    file, weights = weights_file(settings.weights) if settings.starts_from_file else None, None
    # Skipping the initialisation moves the random draws of the new classifier, which only a probe does without.
    with WithoutInitialisation() if settings.is_frozen else nullcontext(), about("model.weights"):
        if file:
            weights = Weights.read(file)
            backbone = backbone_from(weights, name, size, settings.dropout)
        else:
            alternative = "--model.weights FILE, or start from nothing with --model.weights random"
            backbone = pretrained_backbone(name, size, settings.dropout, alternative)
    old = classifiers(backbone)
    backbone.reset_classifier(count)
    if weights and not weights.classes and not isinstance(classes, int) and len(old) and _width(old[0]) == count:
        notice(f"{weights.path} names no classes. Its classifier fits, and is taken to have them in sorted order.")
        weights = replace(weights, classes=list(classes))
    if weights and weights.classes:
        kept = [] if isinstance(classes, int) else _keep_classes(old, classifiers(backbone), weights, classes)
        return Start(backbone, linear_from(weights.imagenet_head) if weights.imagenet_head else None, kept)
    is_imagenet = len(old) == 1 and isinstance(old[0], nn.Linear) and old[0].out_features == IMAGENET_CLASSES
    return Start(backbone, old[0] if is_imagenet else None)


def pretrained_backbone(name: str, size: int, dropout: float, alternative: str) -> Any:
    """With the classifier that it came with. `alternative` says how to give a local file instead."""
    config = pretrained_config(name)
    is_openai = name.startswith("vit_") and config.get("tag") == "openai"
    try:
        if name == "alexnet":
            return _alexnet(WEIGHTS.get_state_dict(check_hash=True, weights_only=True), dropout)
        source = {"hf_hub_filename": OPEN_CLIP_FILE} if is_openai else {}
        classes = config.get("num_classes", 0)
        return empty_backbone(name, classes, size, dropout, pretrained=True, pretrained_cfg_overlay=source)
    except Exception as error:  # the hub's client raises its own, its HTTP library's and the system's errors
        raise UserError(
            f"the pretrained weights of {name} cannot be had ({first_line(error)}).\n"
            f"Give a local file with {alternative}"
        ) from None


def backbone_from(weights: Weights, name: str, size: int, dropout: float = 0.0) -> Any:
    """Loads strictly. The classifier may have any width or be absent, and a ViT's position embedding is resized."""
    if weights.backbone and split_model_name_tag(weights.backbone)[0] != split_model_name_tag(timm_name(name))[0]:
        raise UserError(f"{weights.path} does not fit {name}: it holds a {weights.backbone}. Name that backbone")
    config = pretrained_config(name)
    state = weights.state_from(_first(config.get("first_conv") or ""))
    if broken := [key for key, value in state.items() if not value.isfinite().all()]:
        raise UserError(f"{weights.path} is damaged: these are not finite: {first_few(broken, 3)}")
    head = state.get(f"{_first(config.get('classifier') or 'head')}.weight", ())
    head = next((state[key] for key in OPEN_CLIP_HEADS if key in state), head)
    classes = state["visual.proj"].shape[-1] if "visual.proj" in state else len(head)
    source = {"state_dict": state, "num_classes": classes, "custom_load": False, "source": ""}
    source |= {key: value for key, value in weights.preprocessing.items() if key in ("mean", "std", "interpolation")}
    try:
        if name == "alexnet":
            return _alexnet(state, dropout)
        return empty_backbone(name, classes, size, dropout, pretrained=True, pretrained_cfg_overlay=source)
    except (RuntimeError, LookupError, ValueError, AssertionError) as error:
        cause = " ".join((str(error).partition("\n")[2] or str(error)).split())[:160]
        raise UserError(f"{weights.path} does not fit {name}: {cause}\nIt holds {first_few([*state], 3)}") from None


def linear_from(state: dict[str, Tensor]) -> nn.Linear:
    """Draws no random numbers."""
    linear = nn.Linear(state["weight"].shape[1], len(state["weight"]), bias="bias" in state, device="meta")
    linear.load_state_dict(state, assign=True)
    return linear


def _width(layer: nn.Module) -> int:
    return len(getattr(layer, "weight", ()))


def _first(names: str | Sequence[str]) -> str:
    return names if isinstance(names, str) else names[0]


def _alexnet(state: dict[str, Tensor], dropout: float) -> AlexNet:
    backbone = AlexNet(len(state.get("classifier.6.weight", ())) or 1, dropout)
    backbone.load_state_dict(backbone.classifier[-1].state_dict(prefix="classifier.6.") | state)
    return backbone


@torch.no_grad()
def _keep_classes(old: list[Any], new: list[Any], weights: Weights, classes: Sequence[str]) -> list[int]:
    """Copy each class's row by its name. A new class starts at the mean row, where it changes no prediction."""
    row_of = {name: row for row, name in enumerate(weights.classes)}
    kept = [number for number, name in enumerate(classes) if name in row_of]
    if not kept:
        notice(f"{weights.path} knows none of these classes, so the classifier starts afresh.")
        return []
    rows = [row_of[classes[number]] for number in kept]
    for before, after in zip(nn.ModuleList(old).parameters(), nn.ModuleList(new).parameters(), strict=True):
        if len(after) == len(classes):
            after[:] = before[rows].mean(0)
            after[kept] = before[rows]
        else:
            after.copy_(before)
    added, dropped = [name for name in classes if name not in row_of], sorted(row_of.keys() - {*classes})
    notice(
        f"Keeping the classifier of {weights.path} for {len(kept)} classes."
        + (f" New: {first_few(added)}." if added else "")
        + (f" Dropped, since the data has no image of them: {first_few(dropped)}." if dropped else "")
    )
    return kept
