"""The jobs of a sweep, which are methods x candidates x held-out domains x seeds, and the rows derived from them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any, Literal, NamedTuple

from sagnet_rp.datasets.benchmarks import open_dataset
from sagnet_rp.datasets.dataset import Dataset, plain_name
from sagnet_rp.datasets.splits import leave_out
from sagnet_rp.errors import UserError, about
from sagnet_rp.experiments.derive import STAGES
from sagnet_rp.experiments.methods import Point, Search, SweepMethod
from sagnet_rp.experiments.report.results import find_runs
from sagnet_rp.experiments.report.selection import Rule, Selector
from sagnet_rp.files.progress import notice
from sagnet_rp.runs.derived import identities
from sagnet_rp.runs.result import read_result
from sagnet_rp.runs.run import RunFolder
from sagnet_rp.settings.train import SweepMarks, TrainSettings
from sagnet_rp.training.plan import RunPlan, folder_name

MAX_JOBS = 50_000
State = Literal["new", "unfinished", "finished", "conflict", "waiting"]


@dataclass(frozen=True)
class Design:
    methods: Sequence[tuple[SweepMethod, Search]]
    out: Path
    seeds: Sequence[int]
    domains: Sequence[str]
    """Those that take part; by default all."""
    targets: Sequence[str]
    """Those that are held out in turn; by default all that take part."""
    single_source: bool
    leave_source_out: bool
    search_once: bool

    @property
    def rule(self) -> Rule:
        return "leave_source_out" if self.leave_source_out else "source_validation"


class DomainChoice(NamedTuple):
    """What one job trains on and is scored on."""

    folders: tuple[str, ...]
    sources: list[str]
    targets: list[str]
    tuning_for: list[str]
    domains: list[str]
    """All those of the table, where the job has only some of them."""


class TableCell(NamedTuple):
    """What is equal for the jobs from which one winner comes."""

    method: str
    domains: str
    seed: int


@dataclass(frozen=True)
class Job:
    name: str
    """Its folder, below the sweep's."""
    state: State
    """A job is waiting while the search whose winner it will reuse is unfinished."""
    settings: TrainSettings = field(repr=False)
    point: Point = field(repr=False)
    cell: TableCell = field(repr=False)
    """For a job with a `stage`, it is the cell of the jobs that it is derived from."""
    dataset: Dataset = field(repr=False, compare=False)
    problem: str | None = None
    stage: str | None = None
    """The stage that makes it of other jobs' models. A job without one trains."""

    @property
    def folder(self) -> Path:
        assert self.settings.out
        return self.settings.out

    @property
    def finished(self) -> bool:
        """Whether it is finished now, whereas `state` is as it was when the job was listed."""
        return self.state != "conflict" and RunFolder(self.folder).result.exists()


def winner(candidates: Iterable[Job], rule: Rule) -> Job | None:
    """Return the finished job of one cell that a table shows."""
    by_result = {RunFolder(job.folder).result: job for job in candidates if job.finished}
    runs = find_runs(list(by_result))
    outer = [run for run in runs if not run.is_for_tuning]
    if not outer:
        return None
    has_a_choice = outer[0].is_candidate and outer[0].marks.chosen_on is None
    best = Selector(rule, runs).winner(outer) if has_a_choice else outer[0]
    return by_result[best.path] if best else None


def parents_of(job: Job, candidates: Sequence[Job], rule: Rule) -> list[RunFolder]:
    """Return a derived job's parents once all candidates have ended: all of them for DiWA, and else the winner."""
    if not all(candidate.finished for candidate in candidates):
        return []
    outer = [candidate for candidate in candidates if not candidate.settings.sweep.tuning_for]
    parents = outer if job.stage == "diwa" else [winner(candidates, rule)]
    return [RunFolder(parent.folder) for parent in parents if parent]


class JobLister:
    """Makes a design's jobs, and refuses a mistake in any of them."""

    def __init__(self, design: Design) -> None:
        self.design = design
        self.datasets: dict[Any, Dataset] = {}
        self.plans: dict[Any, RunPlan] = {}
        self.sound_splits: set[Any] = set()
        self.choices = [list(self._domain_choices(method.base, search)) for method, search in design.methods]
        if (count := self._count()) > MAX_JOBS:
            raise UserError(
                f"this sweep has {count:,} jobs, and the limit is {MAX_JOBS:,}: split it, or try fewer settings"
            )
        # Said now, because planning reads a new dataset in full.
        notice(f"Checking the images, and the settings of the jobs that train: at most {count:,}.")

    def jobs(self, settled: bool = False) -> list[Job]:
        """Return the jobs seed by seed, so that the table fills evenly.

        Once the searches are `settled`, a winner is taken from among the candidates that finished.
        """
        design = self.design
        jobs: dict[str, Job] = {}
        by_cell: dict[TableCell, list[Job]] = defaultdict(list)
        for seed, ((method, search), choices) in product(design.seeds, zip(design.methods, self.choices, strict=True)):
            if design.search_once and search.names and seed != design.seeds[0]:
                made = list(self._reusing(method, search, choices, seed, by_cell, settled))
            else:
                made = [
                    job for point in search.points(seed) for job in self._jobs(method, search, point, choices, seed)
                ]
            for job in made:
                by_cell[job.cell].append(job)
            for stage, cell in product(method.stages, dict.fromkeys(job.cell for job in made)):
                made += self._derived(stage, by_cell[cell])
            for job in made:
                if jobs.setdefault(job.name, job) is not job:
                    raise UserError(f"two runs would share {job.folder}: give each config and value its own name")
        return list(jobs.values())

    def _count(self) -> int:
        count = 0
        later_seeds = len(self.design.seeds) - 1
        for (_, search), choices in zip(self.design.methods, self.choices, strict=True):
            searching = search.size * len(choices)
            reusing = sum(not choice.tuning_for for choice in choices) if self.design.search_once else searching
            count += searching + later_seeds * reusing
        return count

    def _reusing(
        self,
        method: SweepMethod,
        search: Search,
        choices: list[DomainChoice],
        seed: int,
        by_cell: dict[TableCell, list[Job]],
        settled: bool,
    ) -> Iterator[Job]:
        """Yield the jobs of a later seed, which take the settings that won on the first."""
        first = self.design.seeds[0]
        for choice in choices:
            if choice.tuning_for:
                continue
            candidates = by_cell[TableCell(method.base.method, choice.folders[0], first)]
            is_decided = settled or all(job.finished for job in candidates)
            best = winner(candidates, self.design.rule) if is_decided else None
            point = best.point if best else Point("winner", {}, None)
            point = point._replace(label=f"{point.label},chosen-on-seed{first}")
            yield from self._jobs(method, search, point, [choice], seed, first, waiting=best is None)

    def _jobs(
        self,
        method: SweepMethod,
        search: Search,
        point: Point,
        choices: list[DomainChoice],
        seed: int,
        chosen_on: int | None = None,
        waiting: bool = False,
    ) -> Iterator[Job]:
        base = method.settings(point.changes | {"seed": seed})
        dataset = self._dataset(base)
        trial = {"split_seed": seed} if base.data.split == "domainbed" else {}  # its trials differ in their split too
        for choice in choices:
            name = Path(*map(folder_name, (base.method, point.label, *choice.folders, f"seed{seed}")))
            marks = SweepMarks(grid=search.names, draw=point.draw, chosen_on=chosen_on)
            marks = marks.model_copy(update={"tuning_for": choice.tuning_for, "domains": choice.domains})
            data = base.data.model_copy(update={"sources": choice.sources, "target": choice.targets} | trial)
            settings = base.model_copy(update={"data": data, "sweep": marks, "out": self.design.out / name})
            with about(base.method):
                state, problem = ("waiting", None) if waiting else self._state(settings, point, dataset)
            cell = TableCell(base.method, choice.folders[0], seed)
            yield Job(name.as_posix(), state, settings, point, cell, dataset, problem)

    def _derived(self, stage: str, candidates: list[Job]) -> Iterator[Job]:
        """Yield the jobs that a stage makes of one cell's. A stage that sees the target has a job for each."""
        like = next(job for job in candidates if not job.settings.sweep.tuning_for)
        method, targets = f"{like.cell.method}+{stage}", like.settings.data.target
        takes_each_alone = len(targets) > 1 and "unlabelled" in STAGES[stage].parts
        for own in [[target] for target in targets] if takes_each_alone else [targets]:
            domains = f"{like.cell.domains}-to-{own[0]}" if takes_each_alone else like.cell.domains
            name = Path(*map(folder_name, (method, domains, f"seed{like.cell.seed}")))
            data = like.settings.data.model_copy(update={"target": own})
            settings = like.settings.model_copy(update={"method": method, "data": data, "out": self.design.out / name})
            job = Job(name.as_posix(), "new", settings, Point("", {}, None), like.cell, like.dataset, stage=stage)
            yield self._with_derived_state(job, candidates)

    def _with_derived_state(self, job: Job, candidates: list[Job]) -> Job:
        """Return the job as finished only if it was made of the runs that it would be made of now."""
        if not job.finished:
            return job
        stored = read_result(RunFolder(job.folder).result).derived
        if not stored:
            return replace(job, state="conflict", problem=f"{job.folder} holds another run. Choose another --out")
        is_current = stored["parents"] == identities(parents_of(job, candidates, self.design.rule))
        return replace(job, state="finished" if is_current else "unfinished")

    def _state(self, settings: TrainSettings, point: Point, dataset: Dataset) -> tuple[State, str | None]:
        """Return a job's state, and what is in its way."""
        plan = self._plan_like(settings, point, dataset)
        assert settings.out
        folder = RunFolder(settings.out)
        model = settings.model.model_copy(update={"backbone": plan.settings.model.backbone})  # as planning settles it
        try:
            folder.check(settings.model_copy(update={"model": model}), plan.inputs, plan.code)
        except UserError as error:
            return "conflict", str(error)
        if folder.result.exists():
            return "finished", None
        return "unfinished" if folder.record.exists() else "new", None

    def _plan_like(self, settings: TrainSettings, point: Point, dataset: Dataset) -> RunPlan:
        """Return the plan of a run that differs from this one at most in numbers, since planning takes time."""
        data = settings.data
        split = (data.dataset_key, *data.sources, "", *data.target)
        words = [str(value) for value in point.changes.values() if not _is_number(value)]
        kind = (settings.method, len(data.sources), *words)
        if settings.adaptation:  # its inputs are its target's images
            kind += (*split, data.split_seed)
        if kind not in self.plans or split not in self.sound_splits:
            self.plans[kind] = RunPlan.make(settings, dataset)
            self.sound_splits.add(split)
        return self.plans[kind]

    def _dataset(self, settings: TrainSettings) -> Dataset:
        if (key := settings.data.dataset_key) not in self.datasets:
            self.datasets[key] = open_dataset(settings.data)
        return self.datasets[key]

    def _domain_choices(self, base: TrainSettings, search: Search) -> Iterator[DomainChoice]:
        design = self.design
        dataset = self._dataset(base)
        named = design.domains or (base.data.sources and [*base.data.sources, *base.data.target])
        domains = sorted({plain_name(name) for name in (*(named or dataset.domains), *design.targets)})
        targets = sorted({plain_name(name) for name in design.targets}) or domains
        dataset.require_domains(targets, "--targets")
        dataset.require_domains(domains, "--domains")
        if len(domains) < (needed := 3 if design.leave_source_out else 2):
            raise UserError(f"this sweep needs {needed} domains, and has only {', '.join(domains)}")
        tunes = design.leave_source_out and bool(search.names)
        if tunes and len(targets) * len(domains) > MAX_JOBS:
            raise UserError(f"--leave-source-out on {len(domains):,} domains passes the limit of {MAX_JOBS:,} jobs")

        for others, (domain,) in leave_out(domains):
            held_out = [name for name in others if name in targets]
            if design.single_source and _sees_its_target(base):
                for target in held_out:
                    yield DomainChoice((f"from-{domain}-to-{target}",), [domain], [target], [], domains)
            elif design.single_source and held_out:
                yield DomainChoice((f"from-{domain}",), [domain], held_out, [], [] if held_out == others else domains)
            elif not design.single_source and domain in targets:
                yield DomainChoice((domain,), others, [domain], [], [])
                for rest, (source,) in leave_out(others) if tunes else ():
                    yield DomainChoice((domain, f"without-{source}"), rest, [source], [domain], [])


def _sees_its_target(settings: TrainSettings) -> bool:
    """Whether a run's training depends on its target, so that each pair of domains needs a run of its own."""
    adaptation = settings.adaptation
    return bool(adaptation and (adaptation.target_share or adaptation.shots or "{target}" in repr(adaptation)))


def _is_number(value: object) -> bool:
    try:
        float(str(value))
    except ValueError:
        return False
    return True
