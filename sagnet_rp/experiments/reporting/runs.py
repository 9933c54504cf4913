"""Finding results, and telling which may be pooled."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from sagnet_rp.errors import UserError
from sagnet_rp.settings.loading import Tree, merge, validate
from sagnet_rp.settings.train import SWEPT, TrainSettings, is_within
from sagnet_rp.training.run_folder import RunResult, read_result

SHARED: tuple[str, ...] = ("data.size", "data.eval_crop", "data.per_domain", "trainer.max_steps", "trainer.accumulate")
SHARED += ("trainer.devices", "trainer.nodes", "model.backbone", "model.weights", "selection.rule", "selection.metric")
"""Settings that all rows of one table have in common."""


@dataclass(frozen=True)
class Run:
    path: Path
    result: RunResult

    @cached_property
    def parsed(self) -> TrainSettings:
        """Settings that a later release added take their defaults, so older runs pool with newer ones."""
        return validate(TrainSettings, merge({}, self.result.settings), self.path)

    @cached_property
    def settings(self) -> Tree:
        """What decides the result, beyond seed and domains; hashes stand under the setting that they belong to."""
        settings = {name: value for name, value in self.parsed.protocol().items() if not is_within(name, SWEPT)}
        for name, digest in self.result.inputs.items():
            if name != "data":
                settings["model.weights.sha256" if name == "weights" else f"{name}.class.sha256"] = digest[:12]
        if self.parsed.data.split == "domainbed":  # each trial has a split of its own
            del settings["data.split_seed"]
        return settings

    @cached_property
    def point(self) -> Tree:
        """Its values of the grid's settings."""
        grid = [name.removesuffix(".preset") for name in self.parsed.sweep.grid]
        return {name: value for name, value in self.settings.items() if is_within(name, grid)}

    @cached_property
    def recipe(self) -> Tree:
        """Equal for the runs of one row."""
        fixed = {name: value for name, value in self.settings.items() if name not in self.point}
        return fixed | dict.fromkeys(self.parsed.sweep.grid, "grid")

    @cached_property
    def protocol(self) -> Tree:
        """Equal for the runs of one table."""
        result, data = self.result, self.parsed.data
        tuned_for = self.parsed.sweep.tuning_for
        shared = {name: value for name, value in self.recipe.items() if is_within(name, SHARED)}
        split = {"split": result.split}
        if result.split not in ("official", "domainbed"):
            split["split"] += f" ({100 * data.val_fraction:g}% validation, seed {data.split_seed})"
        domains = sorted({*result.sources, *result.targets, *tuned_for})
        single = len(result.sources) == 1 and len(domains) > 2 and not tuned_for
        return shared | split | {"data": result.inputs["data"], "domains": domains, "single_source": single}

    def column(self, target: str) -> str:
        """A target alone means that all other domains were the sources."""
        sources = self.result.sources
        return target if len(sources) == len(self.protocol["domains"]) - 1 else f"{'+'.join(sources)} → {target}"


def key_of(tree: Any) -> str:
    return json.dumps(tree, sort_keys=True)


def find_runs(paths: Sequence[Path]) -> list[Run]:
    """Every `result.json` below `paths`, once, the earliest first."""
    files = {file.resolve(): file for path in paths for file in _result_files(path)}
    runs = [Run(file, read_result(file)) for file in files.values()]
    return sorted(runs, key=lambda run: (run.result.finished, run.path))


def _result_files(path: Path) -> Iterator[Path]:
    if not path.exists():
        raise UserError(f"{path}: no such file or folder")
    if path.is_file():
        yield path
    else:
        yield from path.rglob("result.json")
        for link in filter(Path.is_symlink, path.iterdir()):  # rglob follows no link
            yield from link.rglob("result.json")
