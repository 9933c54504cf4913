"""The one reader of a classifier's weights: a state dict in any usual wrapper, a run's model, or an export."""

import argparse
import json
import math
import zipfile
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path, PosixPath
from typing import Any, Self

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from sagnet_rp.errors import UserError, about, first_few
from sagnet_rp.files.cache import file_stamp
from sagnet_rp.files.formats import EXPORTED, RECORD, SELECTED, check_format
from sagnet_rp.files.progress import notice
from sagnet_rp.files.tensors import load_tensors
from sagnet_rp.files.text import read_text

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


def model_file(run: Path) -> Path:
    if (run / SELECTED).is_file():
        return run / SELECTED
    if (run / "result.json").is_file() and not (run / "checkpoints/last.ckpt").is_file():
        raise UserError(
            f"{run} has lost its {SELECTED}, and has no checkpoint to restore it from: train into another --out"
        )
    if (run / RECORD).is_file():
        raise UserError(f"{run} has no chosen model: repeat its train command, which finishes it or restores the file")
    raise UserError(f"{run} is no run folder: it has no {SELECTED}")


def weights_file(given: str) -> Path:
    """The file that `model.weights` names, itself or as a run's or an export's folder."""
    path = Path(given).expanduser()
    if path.suffix == ".onnx":
        raise UserError(f"model.weights: training cannot start from ONNX; give the export's {EXPORTED}, or the run")
    if path.is_file():
        return path
    if not path.is_dir():
        raise UserError(f"model.weights: {given!r} is no file or folder; give one, or pretrained or random")
    if (path / EXPORTED).is_file():
        return path / EXPORTED
    if (path / RECORD).is_file() or (path / SELECTED).is_file():
        return model_file(path)
    raise UserError(f"model.weights: {path} is no run and no export: it has neither {SELECTED} nor {EXPORTED}")


@dataclass(frozen=True)
class Weights:
    """A file's tensors, and what a file of ours says of them."""

    path: Path
    state: dict[str, Tensor]
    classes: list[str] = field(default_factory=list)
    backbone: str | None = None
    preprocessing: dict[str, Any] = field(default_factory=dict)
    """The fields of `Preprocessing` that it was trained with, as far as they are known."""
    imagenet_head: dict[str, Tensor] | None = None
    provenance: str | None = None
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
            keys = ("state_dict", "classes", "backbone", "preprocessing", "imagenet_head", "provenance")
            return cls(path, *(stored.get(key) for key in keys))  # type: ignore[arg-type]
        state = _unwrap(stored, path)
        if isinstance(stored.get("callbacks"), dict) and "ResumePoint" in stored["callbacks"]:
            raise UserError(f"{path} is what a run resumes from, and not its model: give the run's folder")
        notes = {key: value for key, value in stored.items() if isinstance(value, str | int)}
        return cls(path, state, preprocessing=_beside(path), notes=notes)

    @classmethod
    def _from_safetensors(cls, path: Path) -> Self:
        try:
            with safe_open(path, "pt") as file:
                state, metadata = {key: file.get_tensor(key) for key in file.keys()}, file.metadata() or {}  # noqa: SIM118
        except SafetensorError:
            raise UserError(f"{path} is damaged, or is not a safetensors file") from None
        if "sagnet_rp_format" not in metadata:
            return cls(path, _unwrap(state, path), preprocessing=_beside(path))
        check_format(metadata["sagnet_rp_format"], path)
        config, classes = json.loads(metadata["preprocessing"]), json.loads(metadata["classes"])
        crop = None if config["crop_mode"] == "squash" else config["crop_pct"]
        preprocessing = _pixel_settings(config) | {"size": config["input_size"][-1], "crop": crop}
        preprocessing |= {key: config[key] for key in ("view_count", "symmetry", "zoom") if key in config}
        return cls(path, state, classes, metadata.get("architecture"), preprocessing, None, metadata.get("provenance"))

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


def _beside(path: Path) -> dict[str, Any]:
    """What the `config.json` of a folder in timm's layout says of the pixels that its weights expect."""
    file = path.with_name("config.json")
    if path.name not in (EXPORTED, "pytorch_model.bin") or not file.is_file():
        return {}
    try:
        config = json.loads(read_text(file))
        return _pixel_settings(config | config.get("pretrained_cfg", {}))
    except (ValueError, TypeError, AttributeError) as error:
        raise UserError(f"{file} is not the config of the weights beside it: {error}") from None


def _pixel_settings(config: dict[str, Any]) -> dict[str, Any]:
    known: dict[str, Any] = {key: tuple(config[key]) for key in ("mean", "std", "value_range") if config.get(key)}
    return known | ({"interpolation": config["interpolation"]} if config.get("interpolation") else {})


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


def described(file: Path) -> Weights:
    """What a file says of its weights, without the tensors. A sweep asks for each of its runs."""
    return _described(file, file_stamp(file), file_stamp(file.with_name("config.json")))


@lru_cache(maxsize=8)
def _described(file: Path, *stamps: str) -> Weights:
    with about("model.weights"):
        return replace(Weights.read(file), state={})
