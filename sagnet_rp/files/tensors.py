"""Files of tensors."""

import io
import pickle
from pathlib import Path
from typing import Any

import torch

from sagnet_rp.errors import UserError
from sagnet_rp.files.writing import atomic


def save_tensors(content: object, path: Path) -> None:
    """An atomic `torch.save`. It goes through memory, because torch reports a full disk as a bare position error."""
    buffer = io.BytesIO()
    torch.save(content, buffer)
    with atomic(path) as partial:
        partial.write_bytes(buffer.getbuffer())


def load_tensors(path: Path) -> Any:
    """A `torch.load` that runs no code from the file."""
    with path.open("rb") as file:
        try:
            return torch.load(file, map_location="cpu", weights_only=True)
        except (RuntimeError, EOFError, OSError, LookupError, ValueError, pickle.UnpicklingError):
            raise UserError(f"{path} is damaged, or is not a checkpoint of plain tensors") from None
