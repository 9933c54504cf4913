"""An open_clip model by its `MODEL:TAG`, as the timm model that its image tower is.

Only the families that a test compares with open_clip's own outputs are taken. Others differ from timm's models in
their pooling or their projection, and would load without an error and give wrong features.
"""

import re
from difflib import get_close_matches
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import timm

from sagnet_rp.errors import UserError

WIDTHS = {768: "base", 1024: "large", 1280: "huge", 1408: "giant", 1664: "gigantic"}
PLAIN_VIT = {"image_size", "layers", "width", "patch_size", "head_width", "mlp_ratio"}
"""All that the config of CLIP's own image towers may say."""
FAMILIES = "CLIP's ViTs and ResNets, SigLIP, SigLIP 2, and ConvNeXt with a linear projection"
OPEN_CLIP_FILE = "open_clip_model.safetensors"
"""It holds both towers, so one download serves timm and open_clip."""


def open_clip() -> Any:
    if not find_spec("open_clip"):
        raise UserError("this backbone and its text tower need an extra: pip install 'sagnet-rp[clip]'")
    return import_module("open_clip")


@cache
def twin_of(name: str) -> tuple[str, dict[str, Any]]:
    """Return timm's architecture for this image tower, and what to lay over timm's pretrained config."""
    source, config = _configs(name)
    vision = config.get("vision_cfg", {})
    architecture = _architecture(name.partition(":")[0], config, source)
    if not architecture or not timm.is_model(architecture) or not source.get("hf_hub"):
        raise UserError(f"model.backbone: {name} is not supported. Of open_clip's models, these are: {FAMILIES}")
    has_projection = vision.get("timm_proj", "linear") != "none"
    overlay = {key: source[key] for key in ("mean", "std", "interpolation")}
    overlay |= {"tag": name.partition(":")[2], "url": "", "source": "hf-hub", "custom_load": False}
    overlay |= {"hf_hub_id": source["hf_hub"].rstrip("/"), "hf_hub_filename": OPEN_CLIP_FILE}
    return architecture, overlay | {"num_classes": config["embed_dim"] if has_projection else 0}


def timm_name(name: str) -> str:
    return twin_of(name)[0] if ":" in name else name


def own_preprocessing(name: str) -> dict[str, Any]:
    """Return the size and the resizing that these weights were trained with, as settings."""
    twin_of(name)
    source, config = _configs(name)
    squashes = source.get("resize_mode") == "squash"
    return {"data.size": config["vision_cfg"]["image_size"], "data.eval_crop": None if squashes else 1}


def with_own_activation(model: str, tag: str) -> str:
    """Return the name of the model whose activation these weights were trained with. OpenAI's need QuickGELU."""
    library = open_clip()
    needs_quick_gelu = library.get_pretrained_cfg(model, tag).get("quick_gelu")
    return f"{model}-quickgelu" if needs_quick_gelu and f"{model}-quickgelu" in library.list_models() else model


def _configs(name: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return what open_clip knows of the weights, and of the architecture."""
    library = open_clip()
    model, _, tag = name.partition(":")
    if not (source := library.get_pretrained_cfg(model, tag)):
        near = get_close_matches(name, [":".join(pair) for pair in library.list_pretrained()], n=5, cutoff=0.4)
        raise UserError(
            f"model.backbone: open_clip has no {name!r}; choose from {', '.join(near) or 'its MODEL:TAG names'}"
        )
    return source, library.get_model_config(model)


def _architecture(model: str, config: dict[str, Any], source: dict[str, Any]) -> str | None:
    """Return timm's name for the image tower, or None if it is of no supported family."""
    vision = config.get("vision_cfg")
    if not vision or "multimodal_cfg" in config or "hf_model_name" in config.get("text_cfg", {}):
        return None
    if own := vision.get("timm_model_name"):
        is_siglip = re.fullmatch(r"vit_\w+_siglip_\d+", own) and vision["timm_proj"] == "none"
        is_convnext = own.startswith("convnext") and vision["timm_proj"] == "linear"
        return own if is_siglip or is_convnext else None
    if not vision.keys() <= PLAIN_VIT:
        return None
    if model.startswith("RN"):
        return f"resnet{model[2:].removesuffix('-quickgelu')}_clip"
    quick = "_quickgelu" if source.get("quick_gelu") or config.get("quick_gelu") else ""
    return f"vit_{WIDTHS.get(vision['width'])}_patch{vision['patch_size']}_clip{quick}_{vision['image_size']}"
