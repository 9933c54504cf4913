"""An open_clip model by its `MODEL:TAG`, as the timm model that its image tower is."""

from difflib import get_close_matches
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import timm

from sagnet_rp.errors import UserError

WIDTHS = {768: "base", 1024: "large", 1280: "huge", 1408: "giant", 1664: "gigantic"}
OPEN_CLIP_FILE = "open_clip_model.safetensors"
"""It holds both towers, so one download serves timm and open_clip."""


def open_clip() -> Any:
    if not find_spec("open_clip"):
        raise UserError("this backbone and its text tower need an extra: pip install 'sagnet-rp[clip]'")
    return import_module("open_clip")


@cache
def twin_of(name: str) -> tuple[str, dict[str, Any]]:
    """timm's architecture, and what to lay over its pretrained config."""
    library, (model, _, tag) = open_clip(), name.partition(":")
    if not (source := library.get_pretrained_cfg(model, tag)):
        near = get_close_matches(name, [":".join(pair) for pair in library.list_pretrained()], n=5, cutoff=0.4)
        raise UserError(
            f"model.backbone: open_clip has no {name!r}; choose from {', '.join(near) or 'its MODEL:TAG names'}"
        )
    config = library.get_model_config(model)
    vision = config["vision_cfg"]
    if model.startswith("RN"):
        architecture = f"resnet{model[2:].removesuffix('-quickgelu')}_clip"
    else:
        quick = "_quickgelu" if source.get("quick_gelu") or config.get("quick_gelu") else ""
        plain = (
            f"vit_{WIDTHS.get(vision.get('width'))}_patch{vision.get('patch_size')}_clip{quick}_{vision['image_size']}"
        )
        architecture = vision.get("timm_model_name") or plain
    if not timm.is_model(architecture) or not source.get("hf_hub"):
        raise UserError(
            f"model.backbone: the image tower of {name} is no timm model, or its weights are not on the hub"
        )
    overlay = {key: source[key] for key in ("mean", "std", "interpolation")} | {
        "tag": tag,
        "url": "",
        "source": "hf-hub",
    }
    overlay |= {"hf_hub_id": source["hf_hub"].rstrip("/"), "hf_hub_filename": OPEN_CLIP_FILE, "custom_load": False}
    has_projection = vision.get("timm_proj", "linear") not in ("none", "", None)
    return architecture, overlay | {"num_classes": config["embed_dim"] if has_projection else 0}


def timm_name(name: str) -> str:
    return twin_of(name)[0] if ":" in name else name
