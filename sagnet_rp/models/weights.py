"""The one reader of a classifier's weights: a state dict in any usual wrapper, a run's model, or an export."""

import argparse
import json
import math
import zipfile
from dataclasses import dataclass, field
from pathlib import Path, PosixPath
from typing import Any, Self

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from sagnet_rp.errors import UserError, first_few
from sagnet_rp.files.progress import notice
from sagnet_rp.files.tensors import load_tensors
from sagnet_rp.formats import check_format

WRAPPERS = (
    "state_dict_ema",
    "model_ema",
    "state_dict",
    "model",
    "model_state_dict",
    "model_state",
    "model_dict",
    "module",
    "net",
    "network",
    "weights",
)
"""Keys under which training scripts keep a state dict, the preferred first."""

HARMLESS: list[Any] = [argparse.Namespace, PosixPath]
"""What they keep beside it, and whose unpickling runs no code."""


@dataclass(frozen=True)
class Weights:
    """A file's tensors, and what a file of ours says of them."""

    path: Path
    state: dict[str, Tensor]
    classes: list[str] = field(default_factory=list)
    backbone: str | None = None
    normalisation: dict[str, Any] = field(default_factory=dict)
    """The `mean` and `std` that it was trained with."""
    imagenet_head: dict[str, Tensor] | None = None
    notes: dict[str, Any] = field(default_factory=dict)
    """The text and numbers that the file keeps beside its tensors."""

    @classmethod
    def read(cls, path: Path) -> Self:
        """It runs no code from the file."""
        if path.suffix == ".safetensors":
            return cls._from_safetensors(path)
        stored = _unpickle(path)
        if isinstance(stored, dict) and {"format", "backbone", "classes", "preprocessing"} <= stored.keys():
            check_format(stored["format"], path)
            normalisation = {key: stored["preprocessing"][key] for key in ("mean", "std")}
            described = stored["classes"], stored["backbone"], normalisation, stored["imagenet_head"]
            return cls(path, stored["state_dict"], *described)
        state = _unwrap(stored, path)
        return cls(path, state, notes={key: value for key, value in stored.items() if isinstance(value, str | int)})

    @classmethod
    def _from_safetensors(cls, path: Path) -> Self:
        try:
            with safe_open(path, "pt") as file:
                state, metadata = {key: file.get_tensor(key) for key in file.keys()}, file.metadata() or {}  # noqa: SIM118
        except SafetensorError:
            raise UserError(f"{path} is damaged, or is not a safetensors file") from None
        if "sagnet_rp_format" not in metadata:
            return cls(path, _unwrap(state, path))
        check_format(metadata["sagnet_rp_format"], path)
        normalisation = {key: tuple(json.loads(metadata["preprocessing"])[key]) for key in ("mean", "std")}
        return cls(path, state, json.loads(metadata["classes"]), metadata.get("architecture"), normalisation)

    def state_from(self, first_layer: str) -> dict[str, Tensor]:
        """The network whose first layer has this name, without the prefix that a wrapper gave it, such as `model.`."""
        ending = f".{first_layer}.weight"
        prefixes = sorted((f".{key}".removesuffix(ending) for key in self.state if f".{key}".endswith(ending)), key=len)
        if not prefixes or not prefixes[0] or prefixes[0] == ".visual.trunk":  # timm reads open_clip's layout itself
            return self.state
        prefix = f"{prefixes[0][1:]}."
        if others := [other[1:] for other in prefixes if not f"{other}.".startswith(f".{prefix}")]:
            notice(f"{self.path} holds several networks: taking {prefix[:-1]}, and not {first_few(others, 3)}.")
        return {key.removeprefix(prefix): value for key, value in self.state.items() if key.startswith(prefix)}

    @property
    def vit_size(self) -> int | None:
        """The side of the images for which a ViT's position embedding was saved."""
        positions, patches = (
            next((value for key, value in self.state.items() if f".{key}".endswith(ending)), torch.empty(0))
            for ending in (".pos_embed", ".patch_embed.proj.weight")
        )
        if positions.ndim != 3 or patches.ndim != 4:
            return None
        return math.isqrt(positions.shape[1]) * patches.shape[-1]  # the root drops the few class and register tokens


def _unpickle(path: Path) -> Any:
    with torch.serialization.safe_globals(HARMLESS):
        try:
            return load_tensors(path)
        except UserError:
            if objects := _objects_in(path):
                raise UserError(
                    f"{path} holds Python objects, which could run code: {first_few(objects, 3)}. "
                    "Save the tensors alone, with torch.save(model.state_dict(), FILE)"
                ) from None
            raise


def _objects_in(path: Path) -> list[str]:
    try:
        return sorted(torch.serialization.get_unsafe_globals_in_checkpoint(path)) if zipfile.is_zipfile(path) else []
    except Exception:  # a damaged pickle can fail in any way
        return []


def _unwrap(stored: Any, path: Path) -> dict[str, Tensor]:
    if not isinstance(stored, dict):
        raise UserError(f"{path} is not a state dict: it holds a {type(stored).__name__}")
    inner = [key for key, value in stored.items() if isinstance(value, dict) and _tensors(value)]
    wrapper = next((key for key in WRAPPERS if isinstance(stored.get(key), dict) and stored[key]), None)
    if wrapper or len(inner) == 1:
        return _unwrap(stored[wrapper or inner[0]], path)
    if inner or not _tensors(stored):
        raise UserError(
            f"{path} has no state dict in a usual place. It holds: {first_few([*map(str, stored)], 10) or 'nothing'}. "
            "Save the one that you mean in a file of its own"
        )
    return _tensors(stored)


def _tensors(stored: dict[Any, Any]) -> dict[str, Tensor]:
    return {key: value for key, value in stored.items() if isinstance(key, str) and isinstance(value, Tensor)}
