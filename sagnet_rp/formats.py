"""The version that every stored file carries, and the one check of it."""

import json
from pathlib import Path
from typing import Any

from sagnet_rp.errors import UserError

FORMAT = 1


def check_format(version: object, source: object) -> None:
    """`version` is what `source` says of itself, as a number or as text."""
    if str(version) != str(FORMAT):
        raise UserError(
            f"{source} has format {version!s:.40}, and this release reads format {FORMAT}: upgrade sagnet-rp"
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
