"""Finding results, telling which may be pooled, and choosing among the candidates of a grid or a search."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

from sagnet_rp.datasets.splits import first_best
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
from sagnet_rp.settings.train import SWEPT, TrainSettings, is_within

PACKED = "results.jsonl"
SETUP: tuple[str, ...] = ("model.backbone", "model.weights", "data.size", "data.eval_crop", "data.per_domain")
SETUP += ("trainer.max_steps", "trainer.accumulate", "trainer.devices", "trainer.nodes")
"""Settings that the rows of a table have in common, unless backbones stand side by side."""

SELECTION = ("selection.rule", "selection.metric")
Rule = Literal["source_validation", "leave_source_out", "oracle"]
STATEMENTS: dict[Rule, str] = {
    "source_validation": "source validation",
    "leave_source_out": "leaving one source out",
    "oracle": "the target itself (oracle)",
}


@dataclass(frozen=True)
class StoredRun:
    path: Path
    result: RunResult
    further: FurtherScores | None = None
    """If given, these scores stand in for those of the result."""

    @cached_property
    def parsed(self) -> TrainSettings:
        """Settings that a later release added take their defaults, so older runs pool with newer ones."""
        return validate(TrainSettings, merge({}, self.result.settings), self.path)

    @property
    def scores(self) -> dict[str, dict[str, float]]:
        return (self.further or self.result).target_scores

    @property
    def adaptation(self) -> str | None:
        """How it saw the target's images, if it did or may have."""
        roles = [] if self.further else sorted({*self.result.target_roles.values()} - {"held out", "after adapting"})
        return "+".join([*([self.result.adaptation["kind"]] if self.result.adaptation else []), *roles]) or None

    @property
    def web_trained(self) -> bool:
        """Whether its backbone is, or its teacher's."""
        teacher, model = (self.result.adaptation or {}).get("teacher"), self.parsed.model
        taught = teacher and is_web_trained(teacher["backbone"], teacher["weights"])
        return bool(taught) or is_web_trained(model.backbone, self.result.weights)

    @cached_property
    def settings(self) -> Tree:
        """What decides the result, beyond seed and domains; hashes stand under the setting that they belong to."""
        settings = {name: value for name, value in self.parsed.protocol().items() if not is_within(name, SWEPT)}
        for name, digest in self.result.inputs.items():
            if not is_within(name, ("data", "pictures", "adaptation")):  # the last differ from target to target
                shown = {"weights": "model.weights.sha256", "average": "average.version", "value_range": "data.range"}
                settings[shown.get(name, f"{name}.class.sha256")] = digest[:12]
        if self.parsed.data.split == "domainbed":  # each trial has a split of its own
            del settings["data.split_seed"]
        return settings

    @cached_property
    def point(self) -> Tree:
        """Its values of the settings that a grid or a search tried. An algorithm's defaults are left out."""
        grid = [name.removesuffix(".preset") for name in self.parsed.sweep.grid]
        return {name: value for name, value in self.settings.items() if is_within(name, grid)}

    @cached_property
    def recipe(self) -> Tree:
        """Equal for the runs of one row."""
        fixed = {name: value for name, value in self.settings.items() if name not in self.point}
        return fixed | dict.fromkeys(self.parsed.sweep.grid, "grid") | {"adapted": self.adaptation}

    @cached_property
    def setup(self) -> Tree:
        return {name: value for name, value in self.recipe.items() if is_within(name, SETUP)}

    @cached_property
    def protocol(self) -> Tree:
        """Equal, as the setup is, for the runs of one table."""
        result, data = self.result, self.parsed.data
        tuned_for = self.parsed.sweep.tuning_for
        split = result.split
        if split not in ("official", "domainbed"):
            split += f" ({100 * data.val_fraction:g}% validation, seed {data.split_seed})"
        domains = sorted({*result.sources, *(result.targets or data.target), *tuned_for})
        return {name: self.recipe[name] for name in SELECTION} | {
            "split": split,
            "data": result.inputs["data"],
            "domains": domains,
            "single_source": len(result.sources) == 1 and len(domains) > 2 and not tuned_for,
            "saw_targets": self.adaptation is not None,
            "scored_on": self.further and {"name": self.further.data_name, "data": self.further.data},
        }

    def column(self, target: str) -> str:
        """A target alone means that all other domains were the sources."""
        sources = self.result.sources
        alone = set(sources) == set(self.protocol["domains"]) - {target}
        return target if alone else f"{'+'.join(sources)} → {target}"


def key_of(tree: Any) -> str:
    return json.dumps(tree, sort_keys=True)


def group(runs: Iterable[StoredRun], key: Callable[[StoredRun], object]) -> list[list[StoredRun]]:
    groups = defaultdict(list)
    for run in runs:
        groups[key_of(key(run))].append(run)
    return list(groups.values())


def find_runs(paths: Sequence[Path]) -> list[StoredRun]:
    """Every result below `paths`, once, the earliest first."""
    files = {file.resolve(): file for path in paths for file in _result_files(path)}
    runs = [run for file in files.values() for run in _read(file)]
    return sorted(runs, key=lambda run: (run.result.finished, run.path))


def as_ablation(run: StoredRun) -> StoredRun:
    """Its point of a grid is no candidate, but a row of its own."""
    if run.parsed.sweep.draw is not None:
        raise UserError(f"--ablation shows a grid, and {run.path} is a draw of a random search")
    return replace(run, result=run.result.model_copy(update={"settings": run.result.settings | {"sweep.grid": []}}))


def scored_later(runs: Sequence[StoredRun]) -> list[StoredRun]:
    """Each of `runs` again, for every set of further scores that lies beside its result."""
    return [StoredRun(run.path, run.result, scores) for run in runs for scores in read_further_scores(run.path.parent)]


def scored_unseen(runs: Sequence[StoredRun]) -> Iterator[StoredRun]:
    """Adapted runs again, with their accuracy on the target's images that they have not seen."""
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
            yield from (file for file in folder.rglob("result*.json*") if file.name in (RESULT, PACKED))


def _read(file: Path) -> Iterator[StoredRun]:
    """A packed file has one result on each line."""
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


class Judge:
    """Scores one method's candidates by a rule. Among `runs` are those that held out a source for that purpose."""

    def __init__(self, rule: Rule, metric: str, runs: Iterable[StoredRun]) -> None:
        self.rule, self.metric = rule, metric
        self.tuning: dict[str, list[StoredRun]] = defaultdict(list)
        for run in runs:
            if tuned_for := run.parsed.sweep.tuning_for:
                self.tuning[key_of([run.point, run.result.seed, tuned_for])].append(run)

    def _tuning_of(self, run: StoredRun) -> list[StoredRun]:
        seed = run.result.seed if run.parsed.sweep.chosen_on is None else run.parsed.sweep.chosen_on
        return self.tuning[key_of([run.point, seed, run.result.targets])]

    def _held_out(self, run: StoredRun, step: int | None) -> float | None:
        tables = [one.scores if step is None else one.result.steps[step] for one in self._tuning_of(run)]
        scores = {source: own[self.metric] for table in tables for source, own in table.items()}
        return fmean(scores.values()) if sorted(scores) == run.result.sources else None

    def step(self, run: StoredRun) -> int | None:
        """The step at which the held-out sources score best, where all these runs have scored their steps."""
        if self.rule != "leave_source_out" or run.further:
            return None
        steps = sorted({*run.result.steps}.intersection(*(one.result.steps for one in self._tuning_of(run))))
        scores = {step: score for step in steps if (score := self._held_out(run, step)) is not None}
        return first_best(scores) if scores else None

    def shown(self, run: StoredRun) -> dict[str, dict[str, float]]:
        """The targets' scores, at the step that the rule takes."""
        if self.rule == "oracle" and run.result.last_step and not run.further:
            return run.result.last_step["target"]
        return run.scores if (step := self.step(run)) is None else run.result.steps[step]

    def score(self, run: StoredRun, target: str) -> float | None:
        """None where the runs that the rule needs are missing."""
        result = run.result
        if self.rule == "oracle":
            return (result.last_step["aside"] if result.last_step else run.scores).get(target, {}).get(self.metric)
        if self.rule == "source_validation":
            return result.val_scores.get(result.selection_metric)
        return self._held_out(run, self.step(run))

    def winner(self, candidates: Sequence[StoredRun], target: str) -> StoredRun | None:
        """A tie goes to the earliest draw."""
        runs = in_order(candidates)
        scores = {number: score for number, run in enumerate(runs) if (score := self.score(run, target)) is not None}
        return runs[first_best(scores)] if scores else None


def in_order(candidates: Iterable[StoredRun]) -> list[StoredRun]:
    return sorted(candidates, key=lambda run: (run.parsed.sweep.draw or 0, key_of(run.point)))
