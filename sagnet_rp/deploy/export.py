"""A run's plain backbone, in files that need nothing of this package."""

import json
import logging
import timeit
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import numpy as np
import torch
from safetensors.torch import save

from sagnet_rp.datasets.benchmarks import open_dataset
from sagnet_rp.deploy.quantising import Int8Check, quantise, run_onnx
from sagnet_rp.deploy.run_data import StrPath, calibration_of, files_read_by
from sagnet_rp.errors import UserError, about
from sagnet_rp.evaluation.pages import render
from sagnet_rp.files.cache import short_hash
from sagnet_rp.files.formats import FORMAT
from sagnet_rp.files.progress import notice
from sagnet_rp.files.text import markdown_text
from sagnet_rp.files.threads import read_each
from sagnet_rp.files.writing import atomic, check_outputs, write_json, write_text
from sagnet_rp.hardware import describe
from sagnet_rp.models.backbones import size_arguments
from sagnet_rp.models.classifier import Classifier, plain_weights
from sagnet_rp.runs import migrate
from sagnet_rp.runs.certificate import outlook, read_certificate
from sagnet_rp.runs.provenance import Provenance
from sagnet_rp.runs.result import read_result
from sagnet_rp.runs.run import RunFolder, load_model
from sagnet_rp.settings.loading import Tree

KINDS = ("safetensors", "onnx")
OWN = ("value_range", "view_count", "symmetry", "zoom")
"""The preprocessing that timm has no word for."""
INT8, CARD = "int8.onnx", "README.md"
TIMED, CHECKED = 5, 400  # images
NEEDS_ONNX = "ONNX needs an extra: pip install 'sagnet-rp[onnx]'"


@dataclass(frozen=True)
class Exported:
    folder: Path
    files: list[Path]
    """The models, `config.json` and the model card."""
    calibrated: bool
    """Whether they carry the temperature."""
    int8: Int8Check | None = None


def export(
    run: StrPath,
    out: StrPath | None = None,
    *,
    format: str | Sequence[str] = (),
    int8: bool = False,
    overwrite: bool = False,
) -> Exported:
    """Write the model, `config.json` and a model card to `out`, by default `RUN/export`.

    `format` is `safetensors`, `onnx` or both; by default both, if the ONNX extra is there. `int8` adds a faster ONNX
    model, and checks it on the run's images.
    """
    kinds, folder = _kinds([format] if isinstance(format, str) else format), RunFolder.of(run)
    kinds = [*_kinds([*kinds, "onnx"]), INT8] if int8 else kinds
    model = load_model(folder.require_model())
    out = Path(out).expanduser() if out else folder.path / "export"
    names = {kind: out / f"model.{kind}" for kind in (*KINDS, INT8)}
    files = {kind: names[kind] for kind in kinds} | {"config": out / "config.json", "card": out / CARD}
    stale, elsewhere = (
        [file for kind, file in names.items() if kind not in kinds],
        out.resolve() != folder.path.resolve(),
    )
    if elsewhere and RunFolder(out).record.exists():
        raise UserError(f"{out} is another run's folder: choose another --out")
    if not overwrite and (taken := [file for file in (*files.values(), *stale) if file.exists()]):
        raise UserError(f"{taken[0]} exists: choose another --out, or give --overwrite")
    inputs = [folder.selected, *files_read_by(folder)]
    check_outputs([*files.values(), *stale], inputs, mark="sagnet_rp_format", run=folder.path)
    size = model.preprocessing.size
    images = _own_images(folder, model) if int8 else [np.zeros((3, size, size), np.float32)] * TIMED

    config, certificate = timm_config(model), read_certificate(folder)
    promises = [one for one in certificate.promises if one.min_confidence] if certificate else []
    if calibration := calibration_of(folder, model):
        config["calibration"] = calibration.model_dump()
    if certificate:
        config["certificate"] = certificate.model_dump(exclude={"sureness", "wrong", "appearance"})
    metadata = {"sagnet_rp_format": str(FORMAT), "architecture": model.name, "classes": json.dumps(model.classes)}
    metadata["preprocessing"] = json.dumps(config["pretrained_cfg"] | {key: config[key] for key in OWN})
    metadata |= {key: json.dumps(config[key]) for key in ("calibration", "certificate") if key in config}
    with ExitStack() as together:  # a full disk leaves no new model beside an old one's config
        partials = {kind: together.enter_context(atomic(file)) for kind, file in files.items()}
        latencies, check = _write_models(model, partials, metadata, folder.provenance(), images)
        write_json(partials["config"], config)
        sites = read_result(folder.result).sources if folder.result.is_file() else []
        facts = {"model": model, "pixels": model.preprocessing, "promises": promises, "int8": check, "format": FORMAT}
        facts["files"] = [(files[kind].name, partials[kind].stat().st_size, latencies[kind]) for kind in kinds]
        texts = {
            "outlook": outlook(folder, certificate),
            "classes": ", ".join(model.classes),
            "sites": ", ".join(sites),
        }
        facts |= {key: markdown_text(text) for key, text in texts.items()} | {"hardware": describe(torch.device("cpu"))}
        write_text(partials["card"], render("card.md.jinja", "sagnet_rp.deploy", **facts) + "\n")
        for file in stale:
            file.unlink(missing_ok=True)
    if elsewhere:
        migrate.clear_export(out)
    return Exported(out, [*files.values()], calibration is not None, check)


def _write_models(
    model: Classifier,
    files: dict[str, Path],
    metadata: dict[str, str],
    provenance: Provenance,
    images: list[np.ndarray],
) -> tuple[dict[str, float], Int8Check | None]:
    """Gives each one's milliseconds an image."""
    latencies, check = {}, None
    if "safetensors" in files:
        seen = {"provenance": provenance.for_export().to_json()}  # for a run that starts from the export
        files["safetensors"].write_bytes(save(plain_weights(model.backbone), metadata | seen))
        with torch.no_grad():
            seconds = timeit.repeat(lambda: model(torch.from_numpy(images[0])[None]), number=1, repeat=TIMED)
        latencies["safetensors"] = 1000 * median(seconds)
    if "onnx" in files:
        _write_onnx(model, files["onnx"], metadata)
        labels, latencies["onnx"] = run_onnx(files["onnx"], images)
    if INT8 in files:
        quantise(files["onnx"], files[INT8], images)
        again, latencies[INT8] = run_onnx(files[INT8], images)
        check = Int8Check(len(images), int((again != labels).sum()), latencies["onnx"] / latencies[INT8])
    return latencies, check


def _own_images(folder: RunFolder, model: Classifier) -> list[np.ndarray]:
    """A random part of the run's data, as the network's input."""
    with about("--int8 is checked on the run's images"):
        if not folder.record.is_file() or not (samples := open_dataset(folder.settings().data).samples):
            raise UserError("it has none")
    chosen = sorted(samples, key=lambda sample: short_hash(sample.key))[:CHECKED]
    return [image.contiguous().numpy() for image in read_each(model.preprocessing, [sample.path for sample in chosen])]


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
        "view_count": preprocessing.view_count,
        "symmetry": preprocessing.symmetry,
        "zoom": preprocessing.zoom,
        "view_matrices": preprocessing.view_matrices,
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
