"""Where benchmarks find real data."""

import os
from pathlib import Path

from sagnet_rp.datasets.benchmarks import fetch

DOWNLOADS = {"data/pacs": "pacs", "data/cue-conflict": "cue_conflict"}


class MissingInput(Exception):
    """The benchmark is passed over, and the others run."""


def shared(relative: str) -> Path:
    """A path below `$SAGNET_RP_SHARED`. Without it, PACS is `$PACS` or is downloaded, as the stimuli are."""
    path = Path(os.environ.get("SAGNET_RP_SHARED") or Path(__file__).resolve().parents[2] / "shared") / relative
    if path.exists():
        return path
    if relative == "data/pacs" and os.environ.get("PACS"):
        return Path(os.environ["PACS"])
    if relative in DOWNLOADS:
        return fetch(DOWNLOADS[relative])
    raise MissingInput(f"{relative} is missing: set SAGNET_RP_SHARED to a folder that holds it")


def shared_image(relative: str) -> Path:
    """A shared image. Times do not depend on what it shows, so the manual's picture stands in for a missing one."""
    try:
        return shared(relative)
    except MissingInput:
        return Path(__file__).parents[1] / "docs/images/style-transfer.jpg"
