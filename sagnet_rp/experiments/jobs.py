"""The runs of a sweep, which are methods x candidates x held-out domains x seeds, and the checkpoints that stay."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any, Literal, NamedTuple

from sagnet_rp.datasets.benchmarks import open_dataset
from sagnet_rp.datasets.dataset import Dataset, plain_name
from sagnet_rp.datasets.splits import leave_out
from sagnet_rp.errors import UserError, about
from sagnet_rp.experiments.methods import Point, Search, SweepMethod
from sagnet_rp.experiments.report.results import Judge, Rule, find_runs
from sagnet_rp.files.progress import notice
from sagnet_rp.runs.run import RunFolder
from sagnet_rp.settings.train import SweepMarks, TrainSettings
from sagnet_rp.training.plan import RunPlan, folder_name

MAX_JOBS = 50_000
State = Literal["new", "unfinished", "finished", "conflict", "waiting"]
Keep = Literal["all", "selected", "winners", "none"]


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


class Place(NamedTuple):
    folders: tuple[str, ...]
    sources: list[str]
    targets: list[str]
    tuning_for: list[str]


@dataclass(frozen=True)
class Job:
    name: str
    """Its folder, below the sweep's."""
    state: State
    """A job is waiting while the search whose winner it will reuse is unfinished."""
    settings: TrainSettings = field(repr=False)
    point: Point = field(repr=False)
    contest: tuple[str, str, int] = field(repr=False)
    """Equal for the jobs from which one winner comes: their method, held-out domain and seed."""
    dataset: Dataset = field(repr=False, compare=False)
    problem: str | None = None

    @property
    def folder(self) -> Path:
        assert self.settings.out
        return self.settings.out

    @property
    def finished(self) -> bool:
        """Now, whereas `state` is as it was when the job was listed."""
        return self.state != "conflict" and RunFolder(self.folder).result.exists()


def winner(rivals: Iterable[Job], rule: Rule) -> Job | None:
    """The finished job of one contest that a table would show."""
    by_result = {RunFolder(job.folder).result: job for job in rivals if job.finished}
    runs = find_runs(list(by_result))
    outer = [run for run in runs if not run.parsed.sweep.tuning_for]
    if outer and not outer[0].parsed.sweep.grid:
        return by_result[outer[0].path]
    reused = outer and outer[0].parsed.sweep.chosen_on is not None
    best = outer[0] if reused else Judge(rule, "accuracy", runs).winner(outer, target="")
    return by_result[best.path] if best else None


class JobLister:
    """Makes a design's jobs, and refuses a mistake in any of them."""

    def __init__(self, design: Design) -> None:
        self.design = design
        self.datasets: dict[Any, Dataset] = {}
        self.plans: dict[Any, RunPlan] = {}
        self.sound_splits: set[Any] = set()
        self.places = [[*self._places(method.base, search)] for method, search in design.methods]
        if (count := self._count()) > MAX_JOBS:
            raise UserError(
                f"this sweep has {count:,} jobs, and the limit is {MAX_JOBS:,}: split it, or try fewer settings"
            )
        # Said now, because planning reads a new dataset in full.
        notice(f"Checking the images, and the settings of the jobs: at most {count:,}.")

    def jobs(self, settled: bool = False) -> list[Job]:
        """Seed by seed, so that the table fills evenly. Once `settled`, a search's winner is among what finished."""
        design = self.design
        jobs: dict[str, Job] = {}
        contests: dict[tuple[str, str, int], list[Job]] = defaultdict(list)
        for seed, ((method, search), places) in product(design.seeds, zip(design.methods, self.places, strict=True)):
            if self._reuses(search, seed):
                made = [*self._reusing(method, search, places, seed, contests, settled)]
            else:
                made = [job for point in search.points(seed) for job in self._jobs(method, search, point, places, seed)]
            for job in made:
                if jobs.setdefault(job.name, job) is not job:
                    raise UserError(f"two runs would share {job.folder}: give each config and value its own name")
                contests[job.contest].append(job)
        return list(jobs.values())

    def _reuses(self, search: Search, seed: int) -> bool:
        return self.design.search_once and bool(search.names) and seed != self.design.seeds[0]

    def _count(self) -> int:
        count, later = 0, len(self.design.seeds) - 1
        for (_, search), places in zip(self.design.methods, self.places, strict=True):
            searching = search.size * len(places)
            reusing = sum(not place.tuning_for for place in places) if self.design.search_once else searching
            count += searching + later * reusing
        return count

    def _reusing(
        self,
        method: SweepMethod,
        search: Search,
        places: list[Place],
        seed: int,
        contests: dict[Any, list[Job]],
        settled: bool,
    ) -> Iterator[Job]:
        first, name = self.design.seeds[0], method.base.method
        for place in (place for place in places if not place.tuning_for):
            rivals = contests[name, place.folders[0], first]
            best = winner(rivals, self.design.rule) if settled or all(job.finished for job in rivals) else None
            point = best.point if best else Point("winner", {}, None)
            point = point._replace(label=f"{point.label},chosen-on-seed{first}")
            yield from self._jobs(method, search, point, [place], seed, first, waiting=best is None)

    def _jobs(
        self,
        method: SweepMethod,
        search: Search,
        point: Point,
        places: list[Place],
        seed: int,
        chosen_on: int | None = None,
        waiting: bool = False,
    ) -> Iterator[Job]:
        base = method.settings(point.changes | {"seed": seed})
        dataset = self._dataset(base)
        trial = {"split_seed": seed} if base.data.split == "domainbed" else {}  # its trials differ in their split too
        for place in places:
            name = Path(*map(folder_name, (base.method, point.label, *place.folders, f"seed{seed}")))
            marks = SweepMarks(grid=search.names, draw=point.draw, chosen_on=chosen_on, tuning_for=place.tuning_for)
            data = base.data.model_copy(update={"sources": place.sources, "target": place.targets} | trial)
            settings = base.model_copy(update={"data": data, "sweep": marks, "out": self.design.out / name})
            with about(base.method):
                state, problem = ("waiting", None) if waiting else self._state(settings, point, dataset)
            yield Job(name.as_posix(), state, settings, point, (base.method, place.folders[0], seed), dataset, problem)

    def _state(self, settings: TrainSettings, point: Point, dataset: Dataset) -> tuple[State, str | None]:
        """Planning takes time, so a run is planned only if it differs from earlier ones in more than numbers."""
        data = settings.data
        words = [str(value) for value in point.changes.values() if not _is_number(value)]
        kind, split = (settings.method, len(data.sources), *words), (data.dataset_key, *data.sources, "", *data.target)
        kind += split if settings.adaptation else ()  # its inputs are its target's images
        if kind not in self.plans or split not in self.sound_splits:
            self.plans[kind] = RunPlan.make(settings, dataset)
            self.sound_splits.add(split)
        assert settings.out
        folder = RunFolder(settings.out)
        try:
            like = self.plans[kind]
            model = settings.model.model_copy(
                update={"backbone": like.settings.model.backbone}
            )  # as planning settles it
            folder.check(settings.model_copy(update={"model": model}), like.inputs, like.code)
        except UserError as error:
            return "conflict", str(error)
        return "finished" if folder.result.exists() else "unfinished" if folder.record.exists() else "new", None

    def _dataset(self, settings: TrainSettings) -> Dataset:
        if (key := settings.data.dataset_key) not in self.datasets:
            self.datasets[key] = open_dataset(settings.data)
        return self.datasets[key]

    def _places(self, base: TrainSettings, search: Search) -> Iterator[Place]:
        design, dataset = self.design, self._dataset(base)
        named = design.domains or (base.data.sources and [*base.data.sources, *base.data.target])
        domains = sorted({*map(plain_name, [*(named or dataset.domains), *design.targets])})
        targets = sorted({*map(plain_name, design.targets)}) or domains
        dataset.require_domains(targets, "--targets")
        dataset.require_domains(domains, "--domains")
        if len(domains) < (needed := 3 if design.leave_source_out else 2):
            raise UserError(f"this sweep needs {needed} domains, and has only {', '.join(domains)}")
        tunes = design.leave_source_out and bool(search.names)
        if len(targets) * len(domains) * tunes > MAX_JOBS:
            raise UserError(f"--leave-source-out on {len(domains):,} domains passes the limit of {MAX_JOBS:,} jobs")

        for others, (domain,) in leave_out(domains):
            if design.single_source:
                if held_out := [name for name in others if name in targets]:
                    yield Place((f"from-{domain}",), [domain], held_out, [])
            elif domain in targets:
                yield Place((domain,), others, [domain], [])
                for rest, (source,) in leave_out(others) if tunes else ():
                    yield Place((domain, f"without-{source}"), rest, [source], [domain])


def _is_number(value: object) -> bool:
    try:
        float(str(value))
    except ValueError:
        return False
    return True


class Keeper:
    """Only finished jobs of this sweep lose anything, and then only checkpoints."""

    def __init__(self, keep: Keep, jobs: Sequence[Job], rule: Rule) -> None:
        self.keep, self.rule = keep, rule
        self.contests: dict[object, list[Job]] = defaultdict(list)
        for job in jobs:
            self.contests[job.contest].append(job)

    def after(self, job: Job) -> None:
        """As each job ends, so that the disk never holds the whole sweep."""
        self._thin(job)
        if self.keep == "winners" and all(rival.finished for rival in reversed(self.contests[job.contest])):
            self._judge(self.contests[job.contest])

    def at_end(self) -> None:
        for rivals in self.contests.values():
            for job in rivals:
                self._thin(job)
            if self.keep == "winners":
                self._judge(rivals)

    def _thin(self, job: Job) -> None:
        if self.keep != "all" and job.finished:
            RunFolder(job.folder).last.unlink(missing_ok=True)
            if self.keep == "none":
                RunFolder(job.folder).drop_model()

    def _judge(self, rivals: list[Job]) -> None:
        """Under `leave_source_out` an unfinished job may yet make a finished one the winner."""
        if self.rule == "leave_source_out" and not all(job.finished for job in rivals):
            return
        best = winner(rivals, self.rule)
        for job in rivals:
            if best and job is not best and job.finished:
                RunFolder(job.folder).drop_model()
