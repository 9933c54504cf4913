"""`sweep`: methods x held-out domains x seeds, with a grid or a random search, to a table."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, Literal, get_args

from sagnet_rp.errors import UserError, about, brief
from sagnet_rp.experiments import launchers
from sagnet_rp.experiments.finishing import Finisher, Keep
from sagnet_rp.experiments.jobs import Design, Job, JobLister
from sagnet_rp.experiments.methods import MethodChoice, Search, SweepMethod, list_methods, owner
from sagnet_rp.experiments.report import published_figures, report, require_known, several
from sagnet_rp.experiments.report.building import Layout, make_tables
from sagnet_rp.experiments.report.formats import Report, Table
from sagnet_rp.experiments.report.results import find_runs
from sagnet_rp.experiments.report.selection import Rule
from sagnet_rp.files.progress import notice
from sagnet_rp.runs.run import RunFolder
from sagnet_rp.settings.frozen import idle_settings, refuse_idle
from sagnet_rp.settings.loading import Config, Tree, as_overrides, flatten, merge, shipped_configs
from sagnet_rp.settings.train import TrainSettings
from sagnet_rp.training.plan import folder_name
from sagnet_rp.training.warnings import warnings_before

Launcher = Callable[[list[Job]], launchers.Outcomes]


@dataclass(repr=False)
class SweepResult(Report):
    """The tables of a sweep, and what became of its jobs. A dry run has no tables."""

    methods: list[str] = field(default_factory=list)
    """What each method is, in words."""
    jobs: list[Job] = field(default_factory=list)
    ran: int = 0
    failures: dict[str, str] = field(default_factory=dict)
    """Errors, by the job's name."""

    @property
    def count(self) -> str:
        left = sum(job.state not in ("finished", "conflict") for job in self.jobs)
        rows = len({job.settings.method for job in self.jobs})
        methods = f"{rows} methods" if rows > 1 else "1 method (--methods compares several)"
        return f"{methods}: {len(self.jobs)} jobs, {left} to run."

    def __repr__(self) -> str:
        lines = [self.to_markdown()] if self.tables else [*self.methods, self.count]
        return "\n".join(lines + [f"FAILED {name}: {error}" for name, error in self.failures.items()])

    def _repr_html_(self) -> str | None:
        return super()._repr_html_() if self.tables else None


def sweep(
    *configs: Config,
    out: str | Path,
    methods: MethodChoice | Sequence[MethodChoice] = (),
    datasets: str | Path | Sequence[str | Path] = (),
    seeds: int | Sequence[int] = (0, 1, 2),
    targets: str | Sequence[str] = (),
    domains: Sequence[str] = (),
    grid: Mapping[str, Sequence[Any]] | None = None,
    search: int | None = None,
    ranges: Mapping[str, object] | None = None,
    search_once: bool = False,
    single_source: bool = False,
    leave_source_out: bool = False,
    keep: Keep = "all",
    dry_run: bool = False,
    jobs_per_device: int = 1,
    submitit: Literal["slurm", "local"] | None = None,
    submit_options: Mapping[str, Any] | None = None,
    baseline: str | None = None,
    published: str | Path | bool | None = None,
    **settings: Any,
) -> SweepResult:
    """Train every method with each domain held out in turn. The same call goes on where it stopped.

    A job that fails stops no other: it is named in the result's `failures`.

    Args:
        configs: As for `train`. Two recipes, or two names for one slot, are separate rows.
        out: The folder of the runs.
        methods: Configs, several joined by `+`, Algorithm classes, or dicts of settings with a `method` name.
            A name may end in +adapt, +tent or +diwa, for a row that is made of that method's finished runs.
        datasets: Repeat the sweep on each: a dataset's config, a folder or CSV, or both as `vlcs=DIR`.
        seeds: The seeds.
        targets: Hold out only these domains.
        domains: Use only these domains, and the targets.
        grid: Values to try in every combination, by setting. A key such as `vrex:optimizer.lr` is for one method.
        search: Draws of a random search, of which draw 0 is the defaults.
        ranges: What the search draws beside the declared ranges, with keys as in `grid`.
        search_once: Search on the first seed, and reuse each winner on the others.
        single_source: Train on each domain alone, and score all others.
        leave_source_out: Choose among candidates by holding out each source in turn.
        keep: Which checkpoints of finished runs stay: all, each run's selected one, the winners', or none.
        dry_run: List the jobs, and run none.
        jobs_per_device: Jobs at a time on each GPU, or on the CPU.
        submitit: Submit the jobs as arrays.
        submit_options: Parameters for submitit, as `slurm_partition`.
        baseline: The method from which the others' paired differences are taken.
        published: Figures to stand beside: `pacs` (or True), `domainbed`, or a CSV.
        settings: Any settings of `train`, for all methods.
    """
    if datasets:
        options = {name: value for name, value in locals().items() if name not in ("configs", "datasets", "settings")}
        return _on_each(several(datasets), configs, options | settings)
    require_known("--keep", [keep], get_args(Keep))
    require_known("--submitit", [submitit] if submitit else [], launchers.CANCEL)
    if submit_options and not submitit:
        raise UserError("--submit-option needs --submitit")
    _whole("--jobs-per-device", jobs_per_device, 1)
    _whole("--search", search or 0, 0)
    overrides = merge({}, as_overrides(settings), TrainSettings)
    given = flatten(overrides)  # `seed` and `data.target` mean what they do for `train`
    seeds = [_whole("--seeds", seed, 0) for seed in dict.fromkeys(several(given.get("seed", seeds)))]
    targets = several(targets) or several(given.get("data.target") or ())
    chosen = _searches(list_methods(configs, several(methods), overrides), grid or {}, ranges or {}, search, given)
    searching = any(search.names for _, search in chosen)
    if not seeds:
        raise UserError("--seeds: give at least one")
    if leave_source_out and (single_source or not searching):
        raise UserError(
            "--leave-source-out chooses among a --grid's or a --search's settings, and needs several sources"
        )
    if search_once and not searching:
        raise UserError("--search-once needs a --search or a --grid")
    _require_diwa_candidates(chosen, search_once)
    rows = [method.base.method for method, _ in chosen]
    rows += [f"{method.base.method}+{stage}" for method, _ in chosen for stage in method.stages]
    require_known("--baseline", [baseline] if baseline else [], rows)
    launchers.check_platform([method.base for method, _ in chosen], jobs_per_device, submitit)
    figures = published_figures(published)

    modes = single_source, leave_source_out, search_once
    design = Design(chosen, Path(out).expanduser(), seeds, several(domains), targets, *modes)
    lister = JobLister(design)
    result = SweepResult([], [_describe(*pair, searching) for pair in chosen], lister.jobs())
    if figures and not single_source:
        figures.require_fit(sorted(job.settings.data.sources + job.settings.data.target) for job in result.jobs)
    if submitit:
        launchers.check_submittable(result.jobs)
        if local := [method.base.method for method, _ in chosen if method.base.needs_this_process()]:
            raise UserError(f"--submitit: {local[0]} has a class that only this process knows; save it in a file")
    for text in dict.fromkeys(text for method, _ in chosen for text in warnings_before(method.base)):
        notice(f"warning: {text}.")
    if dry_run:
        return result

    notice("\n".join([*result.methods, f"{result.count} Each writes its progress to log.txt in its folder."]))
    run: Launcher = partial(_run_here, per_device=jobs_per_device)
    if submitit:
        run = partial(launchers.run_submitted, folder=design.out, cluster=submitit, options=submit_options or {})
    _run_all(result, lister, run, keep, "auto" if submitit else chosen[0][0].base.trainer.device)
    result.tables = _tables(result, design, baseline)
    if figures and result.tables:
        figures.add_to(result.tables)
    return result


def _on_each(datasets: list[str | Path], configs: Sequence[Config], options: Tree) -> SweepResult:
    """Run the sweep on each dataset, in a folder of its own. All are checked before any runs."""
    if options["targets"] or options["domains"] or "data.root" in flatten(options):
        raise UserError("--datasets takes every domain of each, and so no --targets, --domains or --data.root")
    calls = {}
    for given in map(str, datasets):
        label, own_configs, data = _dataset_of(given, configs)
        if label in calls:
            raise UserError(f"--datasets: two are called {label!r}")
        own: Tree = options | data | {"out": Path(options["out"], folder_name(label)), "published": None}
        calls[label] = partial(sweep, *own_configs, **own)
    published_figures(options["published"])
    results = {label: call(dry_run=True) for label, call in calls.items()}
    if not options["dry_run"]:
        results = {label: call() for label, call in calls.items()}

    whole = SweepResult([], next(iter(results.values())).methods, ran=sum(result.ran for result in results.values()))
    for label, result in results.items():
        whole.jobs += [replace(job, name=f"{label}/{job.name}") for job in result.jobs]
        whole.failures |= {f"{label}/{name}": error for name, error in result.failures.items()}
    finished = [RunFolder(job.folder).result for job in whole.jobs if job.finished]
    if finished and not options["dry_run"]:
        rule: Rule = "leave_source_out" if options["leave_source_out"] else "source_validation"
        found = report(*finished, baseline=options["baseline"], published=options["published"], selection=rule)
        whole.tables = found.tables
    return whole


def _dataset_of(given: str, configs: Sequence[Config]) -> tuple[str, list[Config], Tree]:
    """Return the name, the configs and the settings for one of `--datasets`: a config, a path, or CONFIG=PATH."""
    shipped = shipped_configs("datasets")
    name, _, root = given.partition("=")
    if name not in shipped:
        return Path(given).expanduser().resolve().name, list(configs), {"data.root": given, "data.name": None}
    label = Path(root).expanduser().resolve().name if name == "custom" else name
    others = [config for config in configs if str(config) not in shipped]
    if (own := f"{name}/domainbed") in shipped_configs("recipes"):  # DomainBed's protocol differs by dataset
        others = [own if str(config) in {f"{one}/domainbed" for one in shipped} else config for config in others]
    return label, [*others, name], {"data.root": root} if root else {}


def _whole(flag: str, value: Any, least: int) -> int:
    if not str(value).isdecimal() or int(value) < least:
        raise UserError(f"{flag} must be a whole number of at least {least}, not {brief(value)}")
    return int(value)


def _searches(
    methods: list[SweepMethod], grid: Mapping[str, Any], ranges: Mapping[str, object], draws: int | None, fixed: Tree
) -> list[tuple[SweepMethod, Search]]:
    bases = [method.base for method in methods]
    for flag, keys in (("--grid", grid), ("--range", ranges)):
        require_known(flag, [*filter(None, map(owner, keys))], [base.method for base in bases])
    grid = {key: several(values) for key, values in grid.items()}
    if empty := [key for key, values in grid.items() if not values]:
        raise UserError(f"--grid {empty[0]} has no values")
    searches = [Search.of(base, grid, ranges, draws, fixed) for base in bases]
    if draws and not any(search.draws for search in searches):
        raise UserError("--search: no method has a range. Give one, as --range optimizer.lr=log:1e-4:1e-2")
    for method, search in zip(methods, searches, strict=True):
        tried = {name: values[0] for name, values in search.grid.items()}
        varies_the_model = any(name.startswith(("model.", "algorithm", "data.views")) for name in tried)
        if tried and not varies_the_model and "optimizer.sam" not in tried:
            with about(f"--grid for {method.base.method}"):
                refuse_idle([idle_settings([], tried, method.base)])
    return list(zip(methods, searches, strict=True))


def _describe(method: SweepMethod, search: Search, others_search: bool) -> str:
    tried = search.describe() or ("nothing to search, so its defaults alone" if others_search else "")
    return method.describe() + (tried and f"; {tried}")


def _require_diwa_candidates(chosen: list[tuple[SweepMethod, Search]], search_once: bool) -> None:
    for method, search in chosen:
        if "diwa" in method.stages and (search.size < 2 or search_once):
            raise UserError(
                f"{method.base.method}+diwa averages the candidates of each seed. Give {method.base.method} a --grid, "
                "or a --search with a --range, and no --search-once"
            )


def _run_here(jobs: list[Job], per_device: int) -> launchers.Outcomes:
    inside, beside = [], []
    for job in jobs:
        is_short = job.settings.model.is_frozen and per_device == 1
        if is_short or job.settings.needs_this_process() or not launchers.has_process_groups():
            inside.append(job)
        else:
            beside.append(job)
    yield from launchers.run_in_process(inside)
    yield from launchers.run_beside(beside, per_device)


def _run_all(result: SweepResult, lister: JobLister, run: Launcher, keep: Keep, device: str) -> None:
    """Run the searches and all that waits for none, and then the jobs that reuse a winner."""
    started = time.monotonic()
    total = sum(job.state not in ("finished", "conflict") for job in result.jobs)

    def record(job: Job, error: str | None) -> None:
        result.ran += 1
        if error:
            result.failures[job.name] = error
        line = f"[{result.ran}/{total}] {job.name}: {'failed' if error else 'finished'}"
        left = timedelta(seconds=round((time.monotonic() - started) * (total / result.ran - 1)))
        notice(f"{line}, about {left} left" if result.ran < total else line)

    def run_round(jobs: list[Job]) -> None:
        finisher = Finisher(jobs, keep, lister.design.rule, device)
        finisher.tried.update(result.failures)
        unfinished = [job for job in jobs if job.state in ("new", "unfinished") and job.name not in result.failures]
        with closing(run([job for job in unfinished if not job.stage])) as outcomes:
            for job, error in outcomes:
                record(job, error)
                for outcome in finisher.after(job):
                    record(*outcome)
        for outcome in finisher.at_end():
            record(*outcome)

    run_round(result.jobs)
    if any(job.state == "waiting" for job in result.jobs):
        result.jobs = lister.jobs(settled=True)
        run_round(result.jobs)

    for job in result.jobs:
        if job.problem:
            result.failures[job.name] = job.problem
        elif job.state == "waiting":
            result.failures[job.name] = "no candidate of its search finished"
        elif job.stage and not job.finished:
            result.failures.setdefault(job.name, "a run that it is made of did not finish")
    for name, error in result.failures.items():
        notice(f"FAILED {name}: {error}")
    result.jobs = [replace(job, state="finished") if job.finished else job for job in result.jobs]


def _tables(result: SweepResult, design: Design, baseline: str | None) -> list[Table]:
    """Return the tables of the domains that were asked for, whether or not their jobs finished."""
    runs = find_runs([RunFolder(job.folder).result for job in result.jobs if job.finished])
    if baseline not in {run.result.method for run in runs if not run.is_for_tuning}:
        baseline = None
    tables = make_tables(runs, Layout(design.rule, baseline=baseline, targets=design.targets, every_domain=True))
    for table in tables if result.failures else ():
        table.notes.append(f"{len(result.failures)} of {len(result.jobs)} jobs failed.")
    return tables
