"""Cue-conflict stimuli (Geirhos et al. 2019): pictures with the shape of one category and the texture of another."""

import re
from pathlib import Path
from typing import NamedTuple

from sagnet_rp.data.dataset import canonical
from sagnet_rp.data.demo import demo_stimuli
from sagnet_rp.data.images import find_images
from sagnet_rp.data.sources import fetch
from sagnet_rp.errors import UserError, first_few

NAME = re.compile(r"(?P<shape>[^\d-]+)(?P<shape_number>\d+)-(?P<texture>[^\d-]+)(?P<texture_number>\d+)(\.\w+)?")
PATTERN = "<shape><n>-<texture><m>, such as cat1-clock2.png"


class Stimulus(NamedTuple):
    """`cat1-clock2.png` has the shape `cat`, from the source picture `cat1`, and the texture `clock`, from `clock2`."""

    path: Path
    shape: str
    texture: str
    shape_source: str
    texture_source: str

    @property
    def conflicts(self) -> bool:
        return self.shape != self.texture


def parse_stimulus(path: Path) -> Stimulus | None:
    """What a file's name says, or None if it gives no shape and texture."""
    name = NAME.fullmatch(canonical(path.name).lower())
    if name is None:
        return None
    shape, texture = name["shape"], name["texture"]
    return Stimulus(path, shape, texture, shape + name["shape_number"], texture + name["texture_number"])


def find_stimuli(folder: Path | None) -> list[Stimulus]:
    """The pictures below `folder`. None is the published set, downloaded on first use, and `demo` the demo's."""
    if folder is None:
        folder = fetch("cue_conflict")
    elif folder == Path("demo") and not folder.exists():
        folder = demo_stimuli()
    if not folder.is_dir():
        raise UserError(f"{folder}: no such folder of stimuli")
    parsed = {path: parse_stimulus(path) for path in find_images(folder)}
    if unnamed := [path for path, stimulus in parsed.items() if stimulus is None]:
        raise UserError(f"{first_few(unnamed)}: the name gives no shape and texture. Stimuli are named {PATTERN}")

    stimuli: dict[tuple[str, str], Stimulus] = {}
    for stimulus in filter(None, parsed.values()):
        first = stimuli.setdefault((stimulus.shape_source, stimulus.texture_source), stimulus)
        if first != stimulus:
            raise UserError(f"{first.path} and {stimulus.path} name one stimulus, which would count twice: keep one")
    if not any(stimulus.conflicts for stimulus in stimuli.values()):
        raise UserError(f"{folder} holds no picture whose shape and texture differ. Stimuli are named {PATTERN}")
    return list(stimuli.values())
