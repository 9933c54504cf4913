"""A run's plain backbone, in files that need nothing of this package."""

import json
import logging
import warnings
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import torch
from safetensors.torch import save

from sagnet_rp.errors import UserError
from sagnet_rp.files.atomic import atomic
from sagnet_rp.files.progress import notice
from sagnet_rp.files.tables import write_json
from sagnet_rp.models.backbones import size_arguments
from sagnet_rp.models.classifier import Classifier, load_model, plain_weights
from sagnet_rp.settings.loading import Tree

FORMAT = 1
NEEDS_ONNX = "ONNX needs an extra: pip install 'sagnet-rp[onnx]'"


def export(run: Path, out: Path, formats: Sequence[str] = (), overwrite: bool = False) -> list[Path]:
    """Writes `config.json`, and `model.safetensors` or `model.onnx`; by default both, if the ONNX extra is there."""
    has_onnx = find_spec("onnxscript") is not None
    if "onnx" in formats and not has_onnx:
        raise UserError(NEEDS_ONNX)
    if not formats and not has_onnx:
        notice(f"Writing safetensors alone. {NEEDS_ONNX}")
    formats = formats or ["safetensors", "onnx"][: 1 + has_onnx]
    model = load_model(run)
    files = [out / f"model.{kind}" for kind in dict.fromkeys(formats)]
    config = out / "config.json"
    if not overwrite and (taken := [file for file in (*files, config) if file.exists()]):
        raise UserError(f"{taken[0]} exists: choose another --out, or give --overwrite")

    described = timm_config(model)
    metadata = {
        "sagnet_rp_format": str(FORMAT),
        "classes": json.dumps(model.classes),
        "preprocessing": json.dumps(described["pretrained_cfg"]),
    }
    for file in files:
        with atomic(file) as partial:
            if file.suffix == ".onnx":
                _write_onnx(model, partial, metadata)
            else:
                partial.write_bytes(save(plain_weights(model.backbone), metadata))
    write_json(config, described)
    return [*files, config]


def timm_config(model: Classifier) -> Tree:
    """The `config.json` from which timm builds a model and its transform."""
    preprocessing = model.preprocessing
    original = model.backbone.pretrained_cfg
    return {
        "sagnet_rp_format": FORMAT,
        "architecture": model.name.partition(".")[0],
        "num_classes": len(model.classes),
        "label_names": model.classes,
        "model_args": size_arguments(model.name, preprocessing.size),
        "pretrained_cfg": {
            "input_size": [3, preprocessing.size, preprocessing.size],
            "interpolation": "bilinear",
            "crop_pct": preprocessing.crop or 1.0,
            "crop_mode": "center" if preprocessing.crop else "squash",
            "mean": preprocessing.mean,
            "std": preprocessing.std,
            **{key: original[key] for key in ("first_conv", "classifier", "fixed_input_size") if key in original},
        },
    }


def _write_onnx(model: Classifier, path: Path, metadata: dict[str, str]) -> None:
    example = torch.zeros(2, 3, model.preprocessing.size, model.preprocessing.size)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(
            model,
            (example,),
            input_names=["images"],
            output_names=["logits"],
            dynamic_shapes=({0: "batch"},),
            dynamo=True,
            verbose=False,
        )
    assert program
    program.model.metadata_props.update(metadata)
    program.save(path, external_data=False)
