"""The table's numbers: a row a method, a column a held-out domain."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, stdev
from typing import Self

from scipy.special import stdtrit

from sagnet_rp.errors import UserError
from sagnet_rp.experiments.reporting.choice import STATEMENTS, Rule, choose
from sagnet_rp.experiments.reporting.runs import Run, key_of
from sagnet_rp.settings.loading import Tree


@dataclass(frozen=True)
class Cell:
    """Fractions. `std` is the sample deviation over seeds, and `interval` Student's 95% half-width of the mean."""

    mean: float
    std: float | None = None
    interval: float | None = None
    n: int | None = None
    by_seed: dict[int, float] = field(default_factory=dict)

    @classmethod
    def of(cls, by_seed: dict[int, float]) -> Self | None:
        values, n = list(by_seed.values()), len(by_seed)
        if n < 2:
            return cls(values[0], n=1, by_seed=by_seed) if values else None
        return cls(fmean(values), stdev(values), float(stdtrit(n - 1, 0.975)) * stdev(values) / n**0.5, n, by_seed)


@dataclass
class Row:
    label: str
    method: str
    cells: dict[str, Cell | None]
    mean: Cell | None
    """Over the seeds that have every column."""
    difference: Cell | None = None
    """The mean minus the baseline's, seed by seed."""
    published: bool = False
    chosen: list[Tree] = field(default_factory=list)
    """The grid's settings that each column and seed took."""


@dataclass
class Table:
    title: str
    protocol: Tree
    metric: str
    selection: Rule
    columns: list[str]
    rows: list[Row]
    notes: list[str]
    baseline: str | None = None
    seen_in_tuning: list[str] = field(default_factory=list)


def make_tables(
    runs: Sequence[Run], rule: Rule = "source_validation", metric: str = "accuracy", baseline: str | None = None
) -> list[Table]:
    """One table a protocol."""
    groups = _group((run for run in runs if run.result.targets), lambda run: run.protocol)
    tables = [table for members in groups if (table := _table(members, rule, metric)).columns]
    if not tables:
        raise UserError("found no finished run with a held-out domain")
    if baseline is not None and not [table for table in tables if _compare(table, baseline)]:
        labels = dict.fromkeys(row.label for table in tables for row in table.rows)
        raise UserError(f"--baseline {baseline!r} is not the name of one row; choose from {'; '.join(labels)}")
    return tables


def _group(runs: Iterable[Run], key: Callable[[Run], object]) -> list[list[Run]]:
    groups = defaultdict(list)
    for run in runs:
        groups[key_of(key(run))].append(run)
    return list(groups.values())


def _table(runs: list[Run], rule: Rule, metric: str) -> Table:
    protocol = runs[0].protocol
    outer = [run for run in runs if not run.parsed.sweep.tuning_for]
    columns = {run.column(target) for run in outer for target in run.result.targets}
    domains = protocol["domains"]
    if protocol["single_source"]:
        columns |= {f"{source} → {target}" for source in domains for target in domains if source != target}
    elif columns & set(domains):
        columns |= set(domains)
    notes = [_statement(runs, rule)]
    members = sorted(_group(runs, lambda run: run.recipe), key=lambda group: group[0].result.method)
    recipes = [group[0].recipe for group in members]
    rows = [_row(group, _label(group[0].recipe, recipes), sorted(columns), rule, metric, notes) for group in members]
    title = _title(runs[0], metric) + (", ORACLE selection" if rule == "oracle" else "")
    return Table(title, protocol, metric, rule, sorted(columns), rows, notes)


def _row(runs: list[Run], label: str, columns: list[str], rule: Rule, metric: str, notes: list[str]) -> Row:
    inner = [run for run in runs if run.parsed.sweep.tuning_for]
    candidates: dict[tuple[str, str, int], dict[str, Run]] = defaultdict(dict)
    for run in (run for run in runs if not run.parsed.sweep.tuning_for):
        for target in run.result.targets:
            first = candidates[run.column(target), target, run.result.seed].setdefault(key_of(run.point), run)
            if first is not run:
                notes.append(f"{run.path} repeats {first.path}, and is left out.")
    points = len({key_of(run.point) for run in runs})
    values: dict[str, dict[int, float]] = {column: {} for column in columns}
    chosen = []
    for (column, target, seed), found in sorted(candidates.items()):
        best = choose([found[key] for key in sorted(found)], target, metric, rule, inner)
        if best is None:
            notes.append(f"{label}, {column}, seed {seed}: it lacks the runs of `sweep --leave-source-out`.")
            continue
        if len(found) < points:
            notes.append(f"{label}, {column}, seed {seed}: chosen among {len(found)} of {points} settings.")
        values[column][seed] = best.result.target_scores[target][metric]
        chosen += [{"column": column, "seed": seed, "settings": best.point}] if best.point else []
    seeds = sorted(set.intersection(*(set(by_seed) for by_seed in values.values()))) if values else []
    mean = Cell.of({seed: fmean(by_seed[seed] for by_seed in values.values()) for seed in seeds})
    cells = {column: Cell.of(by_seed) for column, by_seed in values.items()}
    return Row(label + " (oracle)" * (rule == "oracle"), runs[0].result.method, cells, mean, chosen=chosen)


def _label(recipe: Tree, recipes: list[Tree]) -> str:
    """The method's name; where rows share it, with what tells them apart."""
    namesakes = [other for other in recipes if other["method"] == recipe["method"]]
    apart = [f"{name}={value}" for name, value in recipe.items() if any(n.get(name) != value for n in namesakes)]
    return f"{recipe['method']} [{', '.join(apart)}]" if apart else recipe["method"]


def _compare(table: Table, baseline: str) -> bool:
    matches = [row for row in table.rows if baseline in (row.label, row.method)]
    if len(matches) != 1:
        return False
    table.baseline, base = matches[0].label, matches[0].mean
    for row in table.rows:
        if row.mean and base and row is not matches[0]:
            pairs = {seed: own - base.by_seed[seed] for seed, own in row.mean.by_seed.items() if seed in base.by_seed}
            row.difference = Cell.of(pairs)
    return True


def _title(run: Run, metric: str) -> str:
    protocol = run.protocol
    start = run.result.weights if run.parsed.model.weights == "pretrained" else None
    if not start or "grid" in (protocol["model.backbone"], protocol["model.weights"]):
        start = f"{protocol['model.backbone']} from {Path(protocol['model.weights']).name} weights"
    size, steps, share = (protocol[name] for name in ("data.size", "trainer.max_steps", "data.per_domain"))
    return (
        f"Held-out {metric.replace('_', ' ')} (%): {start}, {size} px, {steps} steps, {share} images a source, "
        f"{protocol['split']} split"
    )


def _statement(runs: list[Run], rule: Rule) -> str:
    protocol = runs[0].protocol
    checkpoint = f"chosen by source validation ({protocol['selection.metric']})"
    statement = f"Checkpoints: {'the last step' if protocol['selection.rule'] == 'last_step' else checkpoint}."
    if grid := sorted({name for run in runs for name in run.parsed.sweep.grid}):
        statement += f" {', '.join(grid)}: chosen by {STATEMENTS[rule]}."
    return statement
