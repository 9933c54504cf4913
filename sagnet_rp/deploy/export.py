"""A run's plain backbone, in files that need nothing of this package."""

import json
import logging
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import torch
from safetensors.torch import save

from sagnet_rp.deploy.run_data import StrPath, calibration_of, files_read_by
from sagnet_rp.errors import UserError
from sagnet_rp.files.formats import FORMAT
from sagnet_rp.files.progress import notice
from sagnet_rp.files.writing import atomic, check_outputs, write_json
from sagnet_rp.models.backbones import size_arguments
from sagnet_rp.models.classifier import Classifier, plain_weights
from sagnet_rp.runs import migrate
from sagnet_rp.runs.run import RunFolder, load_model
from sagnet_rp.settings.loading import Tree

KINDS = ("safetensors", "onnx")
NEEDS_ONNX = "ONNX needs an extra: pip install 'sagnet-rp[onnx]'"


@dataclass(frozen=True)
class Exported:
    folder: Path
    files: list[Path]
    """The models, and `config.json`."""
    calibrated: bool
    """Whether they carry the temperature and the thresholds."""


def export(
    run: StrPath, out: StrPath | None = None, *, format: str | Sequence[str] = (), overwrite: bool = False
) -> Exported:
    """Write `config.json` and the model to `out`, by default `RUN/export`.

    `format` is `safetensors`, `onnx` or both; by default both, if the ONNX extra is there.
    """
    kinds, folder = _kinds([format] if isinstance(format, str) else format), RunFolder.of(run)
    model = load_model(folder.require_model())
    out = Path(out).expanduser() if out else folder.path / "export"
    files = [*(out / f"model.{kind}" for kind in kinds), out / "config.json"]
    elsewhere = out.resolve() != folder.path.resolve()
    if elsewhere and RunFolder(out).record.exists():
        raise UserError(f"{out} is another run's folder: choose another --out")
    stale = [file for kind in KINDS if (file := out / f"model.{kind}") not in files]
    if not overwrite and (taken := [file for file in (*files, *stale) if file.exists()]):
        raise UserError(f"{taken[0]} exists: choose another --out, or give --overwrite")
    check_outputs([*files, *stale], [folder.selected, *files_read_by(folder)], mark="sagnet_rp_format", run=folder.path)

    described = timm_config(model)
    metadata = {
        "sagnet_rp_format": str(FORMAT),
        "architecture": model.name,
        "classes": json.dumps(model.classes),
        "preprocessing": json.dumps(described["pretrained_cfg"] | {"value_range": described["value_range"]}),
    }
    if calibration := calibration_of(folder, model):
        described["calibration"] = calibration.model_dump()
        metadata["calibration"] = json.dumps(described["calibration"])
    seen = {"provenance": folder.provenance().for_export().to_json()}  # for a run that starts from the export
    with ExitStack() as together:  # a full disk leaves no new model beside an old one's config
        partials = {file.suffix: together.enter_context(atomic(file)) for file in files}
        if "safetensors" in kinds:
            partials[".safetensors"].write_bytes(save(plain_weights(model.backbone), metadata | seen))
        if "onnx" in kinds:
            _write_onnx(model, partials[".onnx"], metadata)
        write_json(partials[".json"], described)
        for file in stale:
            file.unlink(missing_ok=True)
    if elsewhere:
        migrate.clear_export(out)
    return Exported(out, files, calibration is not None)


def _kinds(asked: Sequence[str]) -> list[str]:
    if unknown := [kind for kind in asked if kind not in KINDS]:
        raise UserError(f"unknown format {unknown[0]!r}; choose from {', '.join(KINDS)}")
    has_onnx = find_spec("onnxscript") is not None
    if "onnx" in asked and not has_onnx:
        raise UserError(NEEDS_ONNX)
    if not asked and not has_onnx:
        notice(f"Writing safetensors alone. {NEEDS_ONNX}")
    return list(dict.fromkeys(asked or KINDS[: 1 + has_onnx]))


def timm_config(model: Classifier) -> Tree:
    """The `config.json` from which timm builds a model and its transform."""
    preprocessing = model.preprocessing
    original = model.backbone.pretrained_cfg
    return {
        "sagnet_rp_format": FORMAT,
        "architecture": model.name.partition(".")[0],
        "num_classes": len(model.classes),
        "label_names": model.classes,
        "value_range": preprocessing.value_range,
        "model_args": size_arguments(model.name, preprocessing.size),
        "pretrained_cfg": {
            "input_size": [3, preprocessing.size, preprocessing.size],
            "interpolation": preprocessing.interpolation,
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
