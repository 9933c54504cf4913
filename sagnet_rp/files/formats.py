"""The version that every stored file carries, the one check of it, and the names of a run's files."""

import json
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from sagnet_rp.errors import UserError

FORMAT = 3
RECORD, SELECTED, EXPORTED = "run.json", "checkpoints/selected.ckpt", "model.safetensors"
M = TypeVar("M", bound=BaseModel)


def check_format(version: object, source: object) -> None:
    """`version` is what `source` says of itself, as a number or as text."""
    if str(version) not in map(str, range(1, FORMAT + 1)):
        raise UserError(
            f"{source} has format {version!s:.40}, and this release reads up to format {FORMAT}: upgrade sagnet-rp"
        )


def read_json(path: Path) -> dict[str, Any]:
    """A JSON file that we wrote."""
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not JSON: {error}") from None
    if not isinstance(content, dict) or "format" not in content:
        raise UserError(f"{path} was not written by sagnet-rp: it has no format")
    check_format(content["format"], path)
    return content


def as_record(kind: type[M], content: object, source: object, what: str) -> M:
    """`content` is from `source`, which should be `what`."""
    try:
        return kind.model_validate(content)
    except ValidationError as error:
        problem = error.errors()[0]
        raise UserError(f"{source} is not {what}: {'.'.join(map(str, problem['loc']))}: {problem['msg']}") from None
