"""Finding results, and telling which may be pooled."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from sagnet_rp.errors import UserError
from sagnet_rp.files.formats import check_format
from sagnet_rp.files.text import read_text
from sagnet_rp.runs.result import (
    RESULT,
    FurtherScores,
    RunResult,
    as_result,
    is_web_trained,
    read_further_scores,
    read_result,
)
from sagnet_rp.settings.loading import Tree, merge, validate
from sagnet_rp.settings.train import SWEPT, SweepMarks, TrainSettings, is_within

PACKED = "results.jsonl"
SETUP: tuple[str, ...] = ("model.backbone", "model.weights", "data.size", "data.eval_crop", "data.per_domain")
SETUP += ("trainer.max_steps", "trainer.accumulate", "trainer.devices", "trainer.nodes")
"""Settings that the rows of a table have in common, unless backbones stand side by side."""

HASHED = {"weights": "model.weights.sha256", "average": "average.version", "value_range": "data.range"}
SELECTION = ("selection.rule", "selection.metric")


@dataclass(frozen=True)
class StoredRun:
    path: Path
    result: RunResult
    further: FurtherScores | None = None
    """If given, these scores stand in for those of the result."""

    @cached_property
    def parsed(self) -> TrainSettings:
        """Its settings. Those that a later release added take their defaults, so older runs pool with newer ones."""
        return validate(TrainSettings, merge({}, self.result.settings), self.path)

    @property
    def marks(self) -> SweepMarks:
        return self.parsed.sweep

    @property
    def is_for_tuning(self) -> bool:
        """Whether it holds out a source, to choose settings for another run."""
        return bool(self.marks.tuning_for)

    @property
    def is_candidate(self) -> bool:
        """Whether it competes with other settings for its cell. A derived run's parents have already competed."""
        return bool(self.marks.grid) and not self.result.derived

    @property
    def scores(self) -> dict[str, dict[str, float]]:
        return (self.further or self.result).target_scores

    @property
    def doubtful_roles(self) -> list[str]:
        """What its targets count as, where the model may have met them otherwise than by adapting."""
        roles = set() if self.further else set(self.result.target_roles.values())
        return sorted(roles - {"held out", "after adapting"})

    @property
    def adaptation(self) -> str | None:
        """How it saw the target's images, if it did or may have."""
        record, ways = self.result.adaptation, []
        if record:
            takes_targets = self.parsed.adaptation and (
                self.parsed.adaptation.target_share or self.parsed.adaptation.shots
            )
            saw_several = takes_targets and len(self.parsed.data.target or self.result.targets) > 1
            ways.append(record["kind"] + (", all targets at once" if saw_several else ""))
        return "+".join([*ways, *self.doubtful_roles]) or None

    @property
    def web_trained(self) -> bool:
        """Whether its backbone is, or its teacher's."""
        teacher = (self.result.adaptation or {}).get("teacher")
        if teacher and is_web_trained(teacher["backbone"], teacher["weights"]):
            return True
        return is_web_trained(self.parsed.model.backbone, self.result.weights)

    @cached_property
    def settings(self) -> Tree:
        """What decides the result, beyond seed and domains. A hash stands under the setting that it belongs to."""
        settings = {name: value for name, value in self.parsed.protocol().items() if not is_within(name, SWEPT)}
        for name, digest in self.result.inputs.items():
            if not is_within(name, ("data", "pictures", "adaptation")):  # the last differ from target to target
                settings[HASHED.get(name, f"{name}.class.sha256")] = digest[:12]
        if self.parsed.data.split == "domainbed":  # each trial has a split of its own
            del settings["data.split_seed"]
        if self.result.derived:
            settings["stage"] = self.result.derived["stage"]
        return settings

    @cached_property
    def point(self) -> Tree:
        """Its values of the settings that a grid or a search tried. An algorithm's defaults are left out."""
        grid = [name.removesuffix(".preset") for name in self.marks.grid]
        return {name: value for name, value in self.settings.items() if is_within(name, grid)}

    @cached_property
    def recipe(self) -> Tree:
        """What is equal for the runs of one row."""
        fixed = {name: value for name, value in self.settings.items() if name not in self.point}
        return fixed | dict.fromkeys(self.marks.grid, "grid") | {"adapted": self.adaptation}

    @cached_property
    def setup(self) -> Tree:
        return {name: value for name, value in self.recipe.items() if is_within(name, SETUP)}

    @cached_property
    def protocol(self) -> Tree:
        """What is equal, as the setup is, for the runs of one table. A derived run has its parent's."""
        result, data = self.result, self.parsed.data
        split = result.split
        if split not in ("official", "domainbed"):
            split += f" ({100 * data.val_fraction:g}% validation, seed {data.split_seed})"
        targets = result.targets or data.target
        domains = sorted({*result.sources, *targets, *self.marks.tuning_for, *self.marks.domains})
        return {name: self.recipe[name] for name in SELECTION} | {
            "split": split,
            "data": result.inputs["data"],
            "domains": domains,
            "single_source": len(result.sources) == 1 and len(domains) > 2 and not self.is_for_tuning,
            "saw_targets": result.was_trained_with_target or bool(self.doubtful_roles),
            "scored_on": self.further and {"name": self.further.data_name, "data": self.further.data},
        }

    def column(self, target: str) -> str:
        """Return the name of a target's column, which is the target's own if all other domains were the sources."""
        sources = self.result.sources
        if set(sources) == set(self.protocol["domains"]) - {target}:
            return target
        return f"{'+'.join(sources)} → {target}"


def key_of(tree: Any) -> str:
    return json.dumps(tree, sort_keys=True)


def group(runs: Iterable[StoredRun], key: Callable[[StoredRun], object]) -> list[list[StoredRun]]:
    groups = defaultdict(list)
    for run in runs:
        groups[key_of(key(run))].append(run)
    return list(groups.values())


def find_runs(paths: Sequence[Path]) -> list[StoredRun]:
    """Return every result below `paths`, once, the earliest first."""
    files = {file.resolve(): file for path in paths for file in _result_files(path)}
    runs = [run for file in files.values() for run in _read(file)]
    return sorted(runs, key=lambda run: (run.result.finished, run.path))


def as_ablation(run: StoredRun) -> StoredRun:
    """Return the run as a row of its own, and no longer as a candidate among the points of its grid."""
    if run.parsed.sweep.draw is not None:
        raise UserError(f"--ablation shows a grid, and {run.path} is a draw of a random search")
    return replace(run, result=run.result.model_copy(update={"settings": run.result.settings | {"sweep.grid": []}}))


def scored_later(runs: Sequence[StoredRun]) -> list[StoredRun]:
    """Return each of `runs` again, for every set of further scores that lies beside its result."""
    return [StoredRun(run.path, run.result, scores) for run in runs for scores in read_further_scores(run.path.parent)]


def scored_unseen(runs: Sequence[StoredRun]) -> Iterator[StoredRun]:
    """Yield the adapted runs again, with their accuracy on the target's images that they have not seen."""
    for run in runs:
        record = run.result.adaptation or {}
        if record.get("unseen_accuracy") and not run.further:
            scores = FurtherScores(
                data=run.result.inputs["data"],
                data_name="the images that adaptation did not see",
                target_images=record["unseen_images"],
                target_scores={domain: {"accuracy": value} for domain, value in record["unseen_accuracy"].items()},
                finished=run.result.finished,
            )
            yield StoredRun(run.path, run.result, scores)


def _result_files(path: Path) -> Iterator[Path]:
    if not path.exists():
        raise UserError(f"{path}: no such file or folder")
    if path.is_file():
        yield path
    else:
        for folder in (path, *filter(Path.is_symlink, path.iterdir())):  # rglob follows no link
            yield from (
                file
                for file in folder.rglob("result*.json*")
                if file.name in (RESULT, PACKED) and not _is_partial(file)
            )


def _is_partial(file: Path) -> bool:
    return file.parent.name.startswith(".partial-")


def _read(file: Path) -> Iterator[StoredRun]:
    """Yield the file's result, or those of a packed file, which has one on each line."""
    if file.suffix != ".jsonl":
        yield StoredRun(file, read_result(file))
        return
    for number, line in enumerate(read_text(file).split("\n"), 1):
        if line.strip():
            try:
                check_format((content := json.loads(line))["format"], file)
            except (json.JSONDecodeError, TypeError, KeyError):
                raise UserError(f"{file}: line {number} is not a run's result") from None
            yield StoredRun(file, as_result(content, f"{file}: line {number}"))
