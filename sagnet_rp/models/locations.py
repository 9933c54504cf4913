"""Where a run folder keeps its model. Imports no torch."""

from pathlib import Path

from sagnet_rp.errors import UserError

RECORD = "run.json"
SELECTED = "checkpoints/selected.ckpt"
EXPORTED = "model.safetensors"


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


def weights_file(given: str) -> Path | None:
    """The file that `model.weights` names, itself or as a run's or an export's folder. None where it names none."""
    if given in ("pretrained", "random"):
        return None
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
