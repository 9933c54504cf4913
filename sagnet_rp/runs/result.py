"""`result.json`, and the scores that a run earns later. Imports no torch."""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from sagnet_rp.errors import first_few
from sagnet_rp.files.formats import FORMAT, as_record, read_json
from sagnet_rp.files.writing import write_json
from sagnet_rp.runs import migrate
from sagnet_rp.settings.loading import Tree

RESULT, SCORES = "result.json", "scores"
WEB_DATA = re.compile(
    r"clip|openai|laion|datacomp|dfn|webli|siglip|dinov[23]|lvd\d|swag|seer|_ig1b|_wsl|yfcc|jft|aimv2"
    r"|^eva|^beit(v2|3)|^vit_pe_|^vitamin|radio|intern|tipsv2|merged\d|_m38m"
)
"""Marks in timm's names, of such data or of a teacher that saw it."""
WEB_FILE = re.compile(r"(?<![a-z])((meta|open)?clip|openai|laion|datacomp|dfn|webli|siglip|dinov[23]|swag)(?![a-z]{2})")


class RunResult(BaseModel):
    """`result.json`. Accuracies are fractions."""

    format: int = FORMAT
    method: str
    sources: list[str]
    targets: list[str]
    seed: int
    classes: list[str]
    selection: str
    selection_metric: str
    selected_step: int
    val_accuracy: float | None
    """The mean over the sources."""
    val_scores: dict[str, float]
    source_accuracy: dict[str, float]
    target_accuracy: dict[str, float]
    target_images: dict[str, int]
    target_scores: dict[str, dict[str, float]]
    target_roles: dict[str, str]
    """What each target counts as: held out, after adapting, known site or unverified."""
    left_out: dict[str, int] = {}
    """By domain, the images that are not scored, because the weights have met them, a copy or their group."""
    copies: dict[str, int] = {}
    """By domain, the copies of training images that are scored, because a benchmark's lists stay whole."""
    clipped_share: float | None
    """The share of steps on which the adversarial gradient was clipped."""
    weights: str
    split: str
    inputs: dict[str, str]
    """Hashes of the data, of a local weights file and of each user's class; a shipped class's version."""
    settings: dict[str, Any]
    """Those that decide the result, under dotted names."""
    versions: dict[str, str]
    hardware: str
    precision: str
    seconds: float
    finished: str
    adaptation: dict[str, Any] | None = None
    """How the run saw images of its target, if it did. Such a run is no held-out result."""
    probe: dict[str, Any] | None = None
    """A probe's chosen penalty, and each candidate's score on the sources that were left out."""
    derived: dict[str, Any] | None = None
    """For a run that a stage made of finished ones: the `stage`, its `parents`, and the stage's `record`."""
    dataset: str | None = None
    """A benchmark's name, or that of the folder or CSV."""
    last_step: dict[str, dict[str, dict[str, float]]] | None = None
    """With DomainBed's split: the last model's scores on each `target`, and on the part that is set `aside`."""
    steps: dict[int, dict[str, dict[str, float]]] = {}
    """In a search on DomainBed's split: the targets' scores at each validated step."""
    broken_files: list[str] = []
    """Those that `data.broken` skipped or tolerated."""
    warnings: list[str] = []
    """Reasons to doubt the run, such as a score near chance."""

    @property
    def was_trained_with_target(self) -> bool:
        """Whether its training saw a target's images, as opposed to a stage that followed the training."""
        return self.derived["follows_adaptation"] if self.derived else self.adaptation is not None


def read_result(path: Path) -> RunResult:
    return as_result(read_json(path), path)


def as_result(content: Tree, source: object) -> RunResult:
    return as_record(RunResult, migrate.result(content, source), source, "a run's result")


def counts_in_words(left_out: Mapping[str, int], copies: Mapping[str, int]) -> list[str]:
    """Return a sentence on the images that are not scored, and one on the copies that are, where there are any."""
    openings = {
        "Not scored, since the model has met them, a copy or their group": left_out,
        "Copies of training images that are scored, since the published lists stay whole": copies,
    }
    sentences = []
    for opening, counts in openings.items():
        if places := [f"{count} in {name}" for name, count in counts.items()]:
            sentences.append(f"{opening}: {first_few(places)}.")
    return sentences


class FurtherScores(BaseModel):
    """A file in a run's `scores/`. It has only domains that the run did not train on; accuracies are fractions."""

    format: int = FORMAT
    data: str
    """The fingerprint of the dataset that was scored."""
    data_name: str
    """What tables call that dataset: the name of its folder or CSV."""
    target_images: dict[str, int]
    target_scores: dict[str, dict[str, float]]
    finished: str

    def keep(self, run: Path) -> Path:
        """Store them under a name that comes from their content, so that no other scores are replaced."""
        content = json.dumps(self.model_dump(exclude={"finished"}), sort_keys=True)
        path = run / SCORES / f"{hashlib.sha256(content.encode()).hexdigest()[:12]}.json"
        if not path.exists():
            write_json(path, self.model_dump())
        return path


def read_further_scores(run: Path) -> list[FurtherScores]:
    """Return the scores that `evaluate` has kept in a run, the earliest first."""
    files = sorted((run / SCORES).glob("[!.]*.json"))
    found = [as_record(FurtherScores, read_json(path), path, "a run's scores") for path in files]
    return sorted(found, key=lambda scores: scores.finished)


def is_web_trained(backbone: str, weights: str = "pretrained") -> bool:
    """Whether a backbone learnt from web images, which include sketches, paintings and perhaps a benchmark's own.

    `weights` is a result's tag, or the setting. Of a local file's name, only whole words count.
    """
    if ":" in backbone:  # one of open_clip's
        return weights != "random"
    is_tag = weights.partition(".")[0] == backbone.partition(".")[0]
    in_weights = WEB_DATA.search(weights) if is_tag else WEB_FILE.search(weights.rpartition("/")[2].lower())
    return weights != "random" and bool(WEB_DATA.search(backbone) or in_weights)
