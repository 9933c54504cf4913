"""Where a run folder keeps its model. Imports no torch."""

from pathlib import Path

from sagnet_rp.errors import UserError

RECORD = "run.json"
SELECTED = "checkpoints/selected.ckpt"


def model_file(run: Path) -> Path:
    if (run / SELECTED).is_file():
        return run / SELECTED
    if (run / RECORD).is_file():
        raise UserError(f"{run} has no chosen model: repeat its train command, which finishes it or restores the file")
    raise UserError(f"{run} is no run folder: it has no {SELECTED}")
