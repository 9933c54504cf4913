"""The cue-conflict study of Geirhos et al. 2019: its stimuli, and decisions recorded in its CSV format."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from sagnet_rp.datasets.benchmarks import CATEGORIES, fetch
from sagnet_rp.datasets.demo import demo_stimuli
from sagnet_rp.errors import UserError, first_few
from sagnet_rp.files.progress import notice
from sagnet_rp.files.text import canonical, read_csv
from sagnet_rp.files.walk import find_images

NAME = re.compile(r"(?P<shape>[^\d-]+)(?P<shape_number>\d+)-(?P<texture>[^\d-]+)(?P<texture_number>\d+)(\.\w+)?")
PATTERN = "<shape><n>-<texture><m>, such as cat1-clock2.png"
HEADER = ("subj", "session", "trial", "rt", "object_response", "category", "condition", "imagename", "readout", "size")
"""The study's columns, and two of ours that say how a network was read."""
REQUIRED = ("object_response", "category", "imagename")
PERSON = re.compile(r"subject[-_ ]?\d+", re.IGNORECASE)
NO_ANSWER = ("", "na", "nan")


class Stimulus(NamedTuple):
    """`cat1-clock2.png` has the shape `cat`, from the source image `cat1`, and the texture `clock`, from `clock2`."""

    path: Path
    shape: str
    texture: str
    shape_source: str
    texture_source: str

    @property
    def conflicts(self) -> bool:
        return self.shape != self.texture


def parse_stimulus(path: Path) -> Stimulus | None:
    """Return the shape and the texture that a file's name gives, or None if it gives none."""
    name = NAME.fullmatch(canonical(path.name).lower())
    if name is None:
        return None
    shape, texture = name["shape"], name["texture"]
    return Stimulus(path, shape, texture, shape + name["shape_number"], texture + name["texture_number"])


def find_stimuli(folder: Path | None) -> list[Stimulus]:
    """Return the images below `folder`. None means the published set, and `demo` the demo's."""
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
        raise UserError(f"{folder} holds no image whose shape and texture differ. Stimuli are named {PATTERN}")
    return list(stimuli.values())


@dataclass
class Decisions:
    """One network's answers, or those of all the people in a file."""

    network: str | None
    """None for people."""
    readout: str
    size: int | None
    subjects: set[str] = field(default_factory=set)
    stimuli: list[Stimulus] = field(default_factory=list)
    answers: list[str] = field(default_factory=list)


def read_decisions(file: Path) -> list[Decisions]:
    """Return a file's decisions by observer. People, named `subject-NN`, are pooled, and each network stands alone."""
    observers: dict[tuple[str | None, str, int | None], Decisions] = {}
    problems = []
    for line, cells in read_csv(file, REQUIRED, "It is no CSV of decisions", whole_rows=True).rows:
        stimulus = _stimulus(cells["imagename"], canonical(cells["category"]).lower())
        if stimulus is None:
            problems.append(f"line {line}: imagename {cells['imagename']!r} with category {cells['category']!r}")
            continue
        subject = cells.get("subj") or file.stem
        size = cells.get("size", "")
        network = None if PERSON.fullmatch(subject) else subject
        key = network, cells.get("readout") or "recorded", int(size) if size.isdecimal() else None
        decisions = observers.setdefault(key, Decisions(*key))
        decisions.subjects.add(subject)
        decisions.stimuli.append(stimulus)
        decisions.answers.append(canonical(cells["object_response"]).lower())
    if problems:
        raise UserError(f"{file}: {first_few(problems, 2)}. A name must end in {PATTERN}, with the category as shape")
    if not observers:
        raise UserError(f"{file}: it holds no decisions")
    _report_unknown_answers(file, list(observers.values()))
    return list(observers.values())


def decision_rows(
    subject: str, stimuli: Sequence[Stimulus], answers: Sequence[str], readout: str, size: int | None
) -> Iterator[tuple[object, ...]]:
    """Return an observer's decisions as rows under `HEADER`."""
    for trial, (stimulus, answer) in enumerate(zip(stimuli, answers, strict=True), start=1):
        yield subject, 1, trial, "NaN", answer, stimulus.shape, 0, stimulus.path.name, readout, size


def _report_unknown_answers(file: Path, observers: Sequence[Decisions]) -> None:
    """Tell the user of answers such as `tabby`, which follow neither cue and would change the figures unseen."""
    named = {name for each in observers for item in each.stimuli for name in (item.shape, item.texture)}
    answers = Counter(answer for each in observers for answer in each.answers)
    known = {*CATEGORIES, *named, *NO_ANSWER}
    if unknown := [f"{answer!r} ({count})" for answer, count in answers.most_common() if answer not in known]:
        notice(f"{file}: these answers are no category, and count for neither cue: {first_few(unknown)}")


def _stimulus(name: str, shape: str) -> Stimulus | None:
    """Return a row's stimulus. The study puts the trial before its name: `0002_s5n_s01_0_bird_00_bird2-clock3.png`."""
    tails = (name[start.end() :] for start in re.finditer(r"^|[_/\\]", name))
    candidates = (parse_stimulus(Path(tail)) for tail in tails)
    return next((stimulus for stimulus in candidates if stimulus and stimulus.shape == shape), None)
