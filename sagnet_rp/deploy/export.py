"""`export`: a run's plain backbone, in files that need nothing of this package."""

import json
import timeit
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import numpy as np
import torch
from safetensors.torch import save

from sagnet_rp.datasets.benchmarks import open_dataset
from sagnet_rp.datasets.labels import StrPath
from sagnet_rp.deploy.card import CARD, CONFIG, descriptions, timm_config
from sagnet_rp.deploy.onnx_file import OPSET, onnx_bytes
from sagnet_rp.deploy.quantising import Int8Check, quantise, run_onnx
from sagnet_rp.deploy.run_data import calibration_of, files_read_by, unless_read_only
from sagnet_rp.errors import UserError, about
from sagnet_rp.files.cache import content_hashes, short_hash
from sagnet_rp.files.formats import EXPORTED, FORMAT, read_json
from sagnet_rp.files.progress import notice
from sagnet_rp.files.text import read_text
from sagnet_rp.files.threads import read_each
from sagnet_rp.files.writing import atomic, check_outputs, write_json
from sagnet_rp.hardware import describe
from sagnet_rp.models.classifier import Classifier
from sagnet_rp.runs import migrate
from sagnet_rp.runs.run import RunFolder, load_model
from sagnet_rp.settings.loading import Tree

KINDS = ("safetensors", "onnx")
ONNX, INT8, PROGRAM = "model.onnx", "model.int8.onnx", "predict.py"
PLACES = "exports.json"
"""In a run, the folders that it was exported to, so that a later audit reaches them."""
OWN = ("value_range", "view_count", "symmetry", "zoom")
"""The preprocessing that timm has no word for."""
TIMED, CHECKED = 5, 400  # images
NEEDS_ONNX = "ONNX needs an extra: pip install 'sagnet-rp[onnx]'"


@dataclass(frozen=True)
class Exported:
    folder: Path
    files: list[Path]
    """The models, `config.json`, the model card and, beside an ONNX model, `predict.py`."""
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
    """Write the model, `config.json`, a model card and `predict.py` to `out`, which is by default `RUN/export`.

    Args:
        run: A finished run.
        out: The folder to write.
        format: safetensors, onnx or both. By default it is both, if the ONNX extra is installed.
        int8: Adds a faster ONNX model, and checks it on the run's images.
        overwrite: Replaces an earlier export.
    """
    kinds = _kinds([format] if isinstance(format, str) else format)
    kinds = _kinds([*kinds, "onnx"]) if int8 else kinds
    folder = RunFolder.of(run)
    model = load_model(folder.require_model())
    out = Path(out).expanduser() if out else folder.path / "export"
    is_elsewhere = out.resolve() != folder.path.resolve()
    if is_elsewhere and RunFolder(out).record.exists():
        raise UserError(f"{out} is another run's folder: choose another --out")
    every_file = [out / name for name in (EXPORTED, ONNX, INT8, CONFIG, CARD, PROGRAM)]
    if not overwrite and (taken := [file for file in every_file if file.exists()]):
        raise UserError(f"{taken[0]} exists: choose another --out, or give --overwrite")
    check_outputs(every_file, [folder.selected, *files_read_by(folder)], mark="sagnet_rp_format", run=folder.path)

    contents, measured, check = _models(folder, model, kinds, int8)
    contents |= descriptions(folder, measured)
    if ONNX in contents:
        program = Path(__file__).with_name("standalone.py").read_bytes()
        contents[PROGRAM] = f"# sagnet_rp_format {FORMAT}\n".encode() + program
    _write_together(out, contents)
    for file in every_file:
        if file.name not in contents:
            file.unlink(missing_ok=True)
    if is_elsewhere:
        migrate.clear_export(out)
    _remember(folder, out)
    return Exported(out, [out / name for name in contents], "calibration" in json.loads(contents[CONFIG]), check)


def refresh_exports(folder: RunFolder) -> None:
    """Give the run's exports its latest certificate, so that none keeps a promise that has since been refuted."""
    (weights,) = content_hashes([folder.require_model()])
    for out in dict.fromkeys([(folder.path / "export").resolve(), *_remembered(folder)]):
        try:
            config = json.loads(read_text(out / CONFIG)) if (out / CONFIG).is_file() else {}
            if config.get("model") == weights:
                _write_together(out, descriptions(folder, config["measured"]))
            elif config.get("certificate", {}).get("model") == weights:  # its model files hold the promises too
                kinds = [kind for kind in KINDS if (out / f"model.{kind}").exists()]
                export(folder.path, out, format=kinds, int8=(out / INT8).exists(), overwrite=True)
            else:
                continue
            notice(f"The export in {out} now has this certificate. Replace any copies of it.")
        except (OSError, ValueError, UserError) as error:
            notice(f"warning: the export in {out} keeps its earlier promises, which may no longer hold: {error}")


def _remembered(folder: RunFolder) -> list[Path]:
    file = folder.path / PLACES
    return [Path(place) for place in read_json(file)["folders"]] if file.is_file() else []


def _remember(folder: RunFolder, out: Path) -> None:
    known = [(folder.path / "export").resolve(), *_remembered(folder)]
    if folder.record.is_file() and out.resolve() not in known:
        with unless_read_only(folder.path, "a later audit will not reach this export"):
            write_json(folder.path / PLACES, {"format": FORMAT, "folders": [*map(str, known[1:]), str(out.resolve())]})


def _write_together(out: Path, contents: Mapping[str, bytes]) -> None:
    """Write all the files or none, so that a full disk leaves no new model beside an old one's config."""
    for leftover in out.glob(".partial-*"):
        if leftover.is_file():
            leftover.unlink()
    with ExitStack() as together:
        for name, content in contents.items():
            together.enter_context(atomic(out / name)).write_bytes(content)


def _models(
    folder: RunFolder, model: Classifier, kinds: list[str], int8: bool
) -> tuple[dict[str, bytes], Tree, Int8Check | None]:
    """Return the model files by their names, what was measured of them, and how the int8 model did."""
    size = model.preprocessing.size
    config = timm_config(model)
    images = _own_images(folder, model) if int8 else [np.zeros((3, size, size), np.float32)] * TIMED
    metadata = {"sagnet_rp_format": str(FORMAT), "architecture": model.name, "classes": json.dumps(model.classes)}
    metadata["preprocessing"] = json.dumps(config["pretrained_cfg"] | {key: config[key] for key in OWN})
    if calibration := calibration_of(folder, model):
        metadata["calibration"] = calibration.model_dump_json()

    contents, times, check = {}, {}, None
    if "safetensors" in kinds:
        seen = {"provenance": folder.provenance().for_export().to_json()}  # for a run that starts from the export
        contents[EXPORTED] = save(model.weights(), metadata | seen)
        with torch.no_grad():
            seconds = timeit.repeat(lambda: model(torch.from_numpy(images[0])[None]), number=1, repeat=TIMED)
        times[EXPORTED] = 1000 * median(seconds)
    if "onnx" in kinds:
        contents[ONNX] = onnx_bytes(model, metadata)
        labels, times[ONNX] = run_onnx(contents[ONNX], images)
    if int8:
        contents[INT8] = quantise(contents[ONNX], images)
        again, times[INT8] = run_onnx(contents[INT8], images)
        check = Int8Check(len(images), int((again != labels).sum()), times[ONNX] / times[INT8])

    files = {name: {"bytes": len(content), "milliseconds": times[name]} for name, content in contents.items()}
    measured = {"files": files, "hardware": describe(torch.device("cpu")), "int8": check and asdict(check)}
    return contents, measured | {"opset": OPSET if ONNX in contents else None}, check


def _own_images(folder: RunFolder, model: Classifier) -> list[np.ndarray]:
    """Return a random part of the run's data, as the network's input."""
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
        return ["safetensors"]
    return list(dict.fromkeys(asked or KINDS))
