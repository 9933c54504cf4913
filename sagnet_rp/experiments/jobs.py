"""The runs of a sweep: methods x grid x held-out domains x seeds."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any, Literal

from sagnet_rp.data.dataset import Dataset, canonical
from sagnet_rp.data.sources import open_dataset
from sagnet_rp.errors import UserError
from sagnet_rp.settings.loading import Tree, find_config, read_config, resolve
from sagnet_rp.settings.train import EXECUTION, SWEPT, TrainSettings, is_within
from sagnet_rp.training.plan import RunPlan, folder_name


@dataclass(frozen=True)
class Sweep:
    configs: Sequence[str]
    """Each is a method, except overlays, which apply to all."""
    out: Path
    overrides: Tree = field(default_factory=dict)
    seeds: Sequence[int] = (0,)
    domains: Sequence[str] = ()
    """Those that take part; by default all."""
    targets: Sequence[str] = ()
    """Those that are held out in turn; by default all that take part."""
    grid: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    single_source: bool = False
    leave_source_out: bool = False


@dataclass(frozen=True)
class Job:
    name: str
    """Its folder, below the sweep's."""
    settings: TrainSettings
    state: Literal["new", "unfinished", "finished", "conflict"]
    problem: str | None = None

    @property
    def folder(self) -> Path:
        assert self.settings.out
        return self.settings.out


def list_jobs(sweep: Sweep) -> list[Job]:
    """Seed by seed, so that the table fills evenly. A mistake in any job's settings is refused here."""
    if fixed := [name for name in sweep.grid if is_within(name, (*EXECUTION, *SWEPT, "method"))]:
        raise UserError(f"--grid {fixed[0]}: a grid is over settings that change the model or its training")
    if sweep.leave_source_out and (sweep.single_source or not sweep.grid):
        raise UserError("--leave-source-out chooses among a --grid's settings, and needs several sources")
    points = [dict(zip(sweep.grid, values, strict=True)) for values in product(*sweep.grid.values())]
    datasets: dict[tuple[Any, ...], Dataset] = {}
    jobs: dict[Path, Job] = {}
    for seed, configs, point in product(dict.fromkeys(sweep.seeds), _methods(sweep.configs), points):
        changes = sweep.overrides | point | {"seed": seed, "sweep.grid": list(point)}
        base = resolve(TrainSettings, configs, changes)
        if base.data.split == "domainbed":  # its trials differ in their split too
            changes["data.split_seed"] = seed
        if (key := (base.data.root, base.data.name, base.data.split)) not in datasets:
            datasets[key] = open_dataset(base.data)
        label = ",".join(f"{name}={_text(value)}" for name, value in point.items())
        for place, domains in _hold_outs(sweep, base, datasets[key]):
            name = Path(*map(folder_name, (base.method, label, *place, f"seed{seed}")))
            if name in jobs:
                raise UserError(f"two runs would share {sweep.out / name}: give each config and value its own name")
            settings = resolve(TrainSettings, configs, changes | domains | {"out": sweep.out / name})
            jobs[name] = _job(name.as_posix(), RunPlan.make(settings, datasets[key]))
    return list(jobs.values())


def _methods(configs: Sequence[str]) -> list[list[str]]:
    overlays = [name for name in configs if read_config(find_config(name))[1]]
    return [[name, *overlays] for name in configs if name not in overlays] or [overlays]


def _text(value: Any) -> str:
    return "+".join(map(_text, value)) if isinstance(value, list) else str(value)


def _hold_outs(sweep: Sweep, base: TrainSettings, dataset: Dataset) -> Iterator[tuple[list[str], Tree]]:
    """Each run's subfolders, and its sources and targets."""
    named = sweep.domains or (base.data.sources and [*base.data.sources, *base.data.target])
    domains = sorted({*map(canonical, [*(named or dataset.domains), *sweep.targets])})
    targets = sorted({*map(canonical, sweep.targets)}) or domains
    dataset.require_domains(targets, "--targets")
    dataset.require_domains(domains, "--domains")
    if len(domains) < (needed := 3 if sweep.leave_source_out else 2):
        raise UserError(f"this sweep needs {needed} domains, and has only {', '.join(domains)}")

    def without(names: list[str], *left_out: str) -> list[str]:
        return [name for name in names if name not in left_out]

    if sweep.single_source:
        for source in domains:
            if held_out := without(targets, source):
                yield [f"from-{source}"], {"data.sources": [source], "data.target": held_out}
        return
    for target in targets:
        yield [target], {"data.sources": without(domains, target), "data.target": [target]}
        for source in without(domains, target) if sweep.leave_source_out else ():
            inner = {"data.sources": without(domains, target, source), "data.target": [source]}
            yield [target, f"without-{source}"], inner | {"sweep.tuning_for": [target]}


def _job(name: str, plan: RunPlan) -> Job:
    try:
        plan.folder.check(plan.settings, plan.inputs)
    except UserError as error:
        return Job(name, plan.settings, "conflict", str(error))
    if plan.folder.result.exists():
        return Job(name, plan.settings, "finished")
    return Job(name, plan.settings, "unfinished" if plan.folder.record.exists() else "new")
