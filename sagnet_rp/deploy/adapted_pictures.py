"""`adapted.json`: hashes of the pictures that a run was adapted to, so that it can be scored on the others."""

from collections.abc import Collection, Sequence
from pathlib import Path

from sagnet_rp.data.contents import content_hashes
from sagnet_rp.files.tables import write_json
from sagnet_rp.formats import FORMAT, read_json

ADAPTED = "adapted.json"


def picture_hashes(files: Sequence[Path | str]) -> list[str]:
    """A file that cannot be opened keeps its name, by which whoever decodes it will report it."""
    return [digest[:16] or str(file) for file, digest in zip(files, content_hashes(files), strict=True)]


def read_adapted(run: Path) -> set[str]:
    return set(read_json(run / ADAPTED).get("pictures", ())) if (run / ADAPTED).exists() else set()


def write_adapted(run: Path, hashes: Collection[str]) -> None:
    write_json(run / ADAPTED, {"format": FORMAT, "pictures": sorted(hashes)})
