"""From runs to tables: which runs share one, what its rows are called, and how they compare."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sagnet_rp.datasets.dataset import plain_name
from sagnet_rp.errors import UserError, first_few
from sagnet_rp.experiments.report.formats import Table
from sagnet_rp.experiments.report.results import (
    STATEMENTS,
    Judge,
    Rule,
    StoredRun,
    group,
    in_order,
    key_of,
    scored_unseen,
)
from sagnet_rp.experiments.report.table import Cell, Difference, Row, Trial, correct, mean_of
from sagnet_rp.runs.result import counts_in_words
from sagnet_rp.settings.loading import Tree

START = ("model.backbone", "model.weights")
UNITS = {"data.size": "px", "trainer.max_steps": "steps", "data.per_domain": "images a source"}
SAW_TARGETS = "These runs have seen the target's images, or may have: their figures are not held-out results."
WEB_TRAINED = "A web-trained backbone or teacher has seen such styles, and perhaps these very images, in pretraining."
Place = tuple[str, str, int]
"""A column, its target and a seed."""


@dataclass(frozen=True)
class Layout:
    """What is asked of the tables."""

    rule: Rule = "source_validation"
    metric: str = "accuracy"
    baseline: str | None = None
    targets: Sequence[str] = ()
    """The held-out domains to show; by default those that any run has."""
    every_domain: bool = False
    """Without `targets`, also show the domains that no run has held out."""
    side_by_side: bool = False
    names: Mapping[str, str] = field(default_factory=dict)


def make_tables(runs: Sequence[StoredRun], layout: Layout) -> list[Table]:
    """One table a protocol."""
    runs = [*runs, *(scored_unseen(runs) if layout.metric == "accuracy" else ())]
    groups = group((run for run in runs if run.scores), lambda run: _protocol(run, layout))
    parts = [part for members in groups for part in _by_images(members)]
    tables = [_table(part, columns, layout) for part in parts if (columns := _columns(part, layout))]
    tables += _across_datasets(tables)
    if layout.baseline is not None and tables and not [table for table in tables if _compare(table, layout.baseline)]:
        labels = [*dict.fromkeys(row.label for table in tables for row in table.rows)]
        raise UserError(
            f"--baseline {layout.baseline!r} is not the name of one row; choose from {first_few(labels, 30)}"
        )
    return tables


def _protocol(run: StoredRun, layout: Layout) -> Tree:
    return run.protocol if layout.side_by_side else run.setup | run.protocol


def _by_images(runs: list[StoredRun]) -> list[list[StoredRun]]:
    """Runs on files of the same names but of other content stand apart. Older runs have no such hash."""
    digests = {run.result.inputs.get("pictures") for run in runs} - {None}
    return group(runs, lambda run: run.result.inputs.get("pictures")) if len(digests) > 1 else [runs]


def _columns(runs: list[StoredRun], layout: Layout) -> list[str]:
    protocol = runs[0].protocol
    domains = protocol["domains"]
    found = {run.column(name): name for run in runs if not run.parsed.sweep.tuning_for for name in run.scores}
    if not protocol["scored_on"] and (layout.targets or layout.every_domain):
        if protocol["single_source"]:
            found |= {f"{source} → {target}": target for source in domains for target in domains if source != target}
        elif found.keys() & set(domains):
            found |= {name: name for name in domains}
    asked = {*map(plain_name, layout.targets)}
    return sorted(column for column, target in found.items() if target in asked or not asked)


def _table(runs: list[StoredRun], columns: list[str], layout: Layout) -> Table:
    protocol = _protocol(runs[0], layout)
    notes = [*([SAW_TARGETS] if protocol["saw_targets"] else []), _statement(runs, layout.rule)]
    own = [run.result for run in runs if not run.further]
    notes += counts_in_words(*(_most(getattr(result, key) for result in own) for key in ("left_out", "copies")))
    if set(columns) < set(protocol["domains"]):
        notes.append(f"The mean is over {len(columns)} of the {len(protocol['domains'])} domains.")
    members = sorted(group(runs, lambda run: run.recipe), key=lambda members: members[0].result.method)
    rows: list[Row] = []
    warnings: list[str] = []
    for alike, label in zip(members, _labels([alike[0] for alike in members], layout), strict=True):
        rows.append(make_row(alike, label, columns, layout.rule, layout.metric, warnings))
    if any(row.web_trained for row in rows):
        notes.append(WEB_TRAINED)
    for cells in zip(*([*row.cells.values(), row.mean] for row in rows), strict=True):
        _mark_best([cell for cell in cells if cell])
    headings = {column: layout.names[column] for column in columns if column in layout.names}
    table = Table(_title(runs, layout), protocol, layout.metric, layout.rule, columns, rows, notes, headings=headings)
    table.dataset, table.warnings = (
        min((run.result.dataset for run in runs if run.result.dataset), default=None),
        warnings,
    )
    return table


def _across_datasets(tables: list[Table]) -> Iterator[Table]:
    """A column for each dataset, of the means over all its domains, where several share a backbone and a selection."""
    alike = defaultdict(list)
    for table in tables:
        protocol = table.protocol
        if (
            table.dataset
            and table.columns == protocol["domains"]
            and not protocol["saw_targets"]
            and not protocol["scored_on"]
        ):
            alike[key_of([protocol.get(name) for name in (*START, "data.size", "selection.rule")])].append(table)
    for some in alike.values():
        by_name = {str(table.dataset): table for table in sorted(some, key=lambda table: str(table.dataset))}
        if not 1 < len(by_name) == len(some):
            continue
        rows = []
        for label, row in {row.label: row for table in some for row in table.rows}.items():
            means = {
                name: next((one.mean for one in table.rows if one.label == label), None)
                for name, table in by_name.items()
            }
            cells = {name: mean and Cell.of(mean.by_seed) for name, mean in means.items()}
            rows.append(Row(label, row.method, cells, mean_of(cells.values()), web_trained=row.web_trained))
        for column in zip(*([*row.cells.values(), row.mean] for row in rows), strict=True):
            _mark_best([cell for cell in column if cell])
        first, notes = some[0], ["Each cell is the mean over that dataset's held-out domains."]
        notes += [WEB_TRAINED] if any(row.web_trained for row in rows) else []
        title = f"Held-out {first.metric.replace('_', ' ')} (%) by dataset" + (
            ", ORACLE selection" if first.selection == "oracle" else ""
        )
        protocol = first.protocol | {"domains": [*by_name], "data": None}
        yield Table(title, protocol, first.metric, first.selection, [*by_name], rows, notes, mean_heading="Avg")


def _most(counts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    """Each domain's largest count."""
    return dict(sorted(pair for by_domain in counts for pair in by_domain.items()))


def _mark_best(cells: list[Cell]) -> None:
    highest = max((round(100 * cell.mean, 1) for cell in cells), default=None)
    for cell in cells:
        cell.best = len(cells) > 1 and round(100 * cell.mean, 1) == highest


def _labels(runs: list[StoredRun], layout: Layout) -> list[str]:
    """Each row's method; where rows share it, with what tells them apart. `runs` has one run of each row."""
    side_by_side = _varying([run.setup for run in runs])
    apart: dict[int, list[str]] = {}
    for namesakes in group(runs, lambda run: [run.result.method, run.setup, run.adaptation]):
        names = _varying([run.recipe for run in namesakes])
        apart |= {id(run): [f"{name}={run.recipe[name]}" for name in names if name in run.recipe] for run in namesakes}
    mixed = len({run.web_trained for run in runs}) > 1
    all_frozen = all(run.result.probe for run in runs)
    labels = []
    for run in runs:
        details = [*_setup(run, side_by_side), *apart[id(run)]]
        details += [f"{name}={run.setup.get(name)}" for name in side_by_side if name not in (*START, *UNITS)]
        marks = {"web-trained": mixed and run.web_trained, f"saw the target: {run.adaptation}": run.adaptation}
        marks["frozen"] = bool(run.result.probe) and not all_frozen
        marks["oracle"] = layout.rule == "oracle"
        name = layout.names.get(run.result.method, run.result.method)
        label = f"{name} [{', '.join(details)}]" if details else name
        labels.append(label + "".join(f" ({mark})" for mark, applies in marks.items() if applies))
    return labels


def _varying(trees: list[Tree]) -> list[str]:
    names = dict.fromkeys(name for tree in trees for name in tree)
    return [name for name in names if any(tree.get(name) != trees[0].get(name) for tree in trees)]


def _setup(run: StoredRun, names: Sequence[str]) -> list[str]:
    """Those of its setup's settings that are in `names`, in words."""
    setup, words = run.setup, []
    if set(START) & set(names):
        start = run.result.weights if run.parsed.model.weights == "pretrained" else None
        if not start or "grid" in (setup["model.backbone"], setup["model.weights"]):
            start = f"{setup['model.backbone']} from {Path(setup['model.weights']).name} weights"
        words.append(start)
    for name, unit in UNITS.items():
        if name in names:
            words.append(f"searched {unit}" if setup[name] == "grid" else f"{setup[name]} {unit}")
    return words


def _compare(table: Table, baseline: str) -> bool:
    """Where backbones stand side by side, each row meets the baseline of its own."""
    matches = [row for row in table.rows if baseline in (row.label, row.method)]
    by_setup = {key_of(row.setup): row for row in matches}
    if not matches or len(by_setup) < len(matches):
        return False
    blocks: dict[str, list[Row]] = defaultdict(list)
    for row in sorted(table.rows, key=lambda row: by_setup.get(key_of(row.setup)) is not row):
        blocks[key_of(matches[0].setup if len(matches) == 1 else row.setup)].append(row)
    table.baseline = matches[0].label if len(matches) == 1 else baseline
    table.rows = [row for rows in blocks.values() for row in rows]
    tests: list[Difference | None] = []
    for setup, base in by_setup.items():
        for row in blocks[setup][1:]:
            row.differences = {name: Difference.between(cell, base.cells[name]) for name, cell in row.cells.items()}
            tests += row.differences.values()
            if len(table.columns) == 1:  # then the mean is no further test
                row.difference = tests[-1]
            else:
                row.difference = Difference.between(row.mean, base.mean)
                tests.append(row.difference)
    table.comparisons = correct([gap for gap in tests if gap])
    return True


def _title(runs: list[StoredRun], layout: Layout) -> str:
    protocol, metric = runs[0].protocol, layout.metric.replace("_", " ")
    what = f"Held-out {metric} (%)"
    if protocol["saw_targets"]:
        what = f"{metric.capitalize()} (%) after seeing the target's images"
    if names := sorted({run.result.dataset for run in runs if run.result.dataset}):
        what += f" on {names[0]}"
    if protocol["scored_on"]:
        what += f", scored on {protocol['scored_on']['name']}"
    varying = _varying([run.setup for run in runs])
    shared = [name for name in (UNITS if _take_steps(runs) else ["data.size"]) if name not in varying]
    words = _setup(runs[0], [*shared, *START] if set(START).isdisjoint(varying) else shared)
    marks = {"frozen": all(run.result.probe for run in runs), "web-trained": all(run.web_trained for run in runs)}
    words += [*(mark for mark, applies in marks.items() if applies), f"{protocol['split']} split"]
    return f"{what}: {', '.join(words)}" + (", ORACLE selection" if layout.rule == "oracle" else "")


def _take_steps(runs: list[StoredRun]) -> bool:
    """A plain probe is solved at once, with no batches and no checkpoints."""
    return not all(run.result.probe and run.result.selected_step == 0 for run in runs)


def _statement(runs: list[StoredRun], rule: Rule) -> str:
    protocol = runs[0].protocol
    if rule == "oracle" and all(run.result.last_step for run in runs):
        return "Checkpoints: the last step. Settings: chosen by the fifth of the target that is not scored (oracle)."
    checkpoint = f"chosen by source validation ({protocol['selection.metric']})"
    if protocol["selection.rule"] == "last_step":
        checkpoint = "the last step"
    if rule == "leave_source_out" and any(stepped := [bool(run.result.steps) and not run.further for run in runs]):
        checkpoint = f"chosen by {STATEMENTS[rule]}" + (
            "" if all(stepped) else f". Runs that scored no steps: {checkpoint}"
        )
    statement = f"Checkpoints: {checkpoint}."
    if tuned := [run for run in runs if run.result.probe and run.result.probe["scores"]]:
        way = STATEMENTS["leave_source_out" if len(tuned[0].result.sources) > 1 else "source_validation"]
        statement = f"A probe's penalty: chosen by {way}." + (f" {statement}" if _take_steps(runs) else "")
    marks = [run.parsed.sweep for run in runs]
    if grid := sorted({name for mark in marks for name in mark.grid}):
        draws = max(mark.draw or 0 for mark in marks) + 1
        what = f"Settings of a random search of {draws} draws" if draws > 1 else ", ".join(grid)
        statement += f" {what}: chosen by {STATEMENTS[rule]}"
        seeds = sorted({mark.chosen_on for mark in marks if mark.chosen_on is not None})
        statement += f" on seed {', '.join(map(str, seeds))}, and reused for the others." if seeds else "."
    return statement


def make_row(
    runs: Sequence[StoredRun], label: str, columns: list[str], rule: Rule, metric: str, notes: list[str]
) -> Row:
    """Whatever a reader should know of it is added to `notes`."""
    first = runs[0]
    row = Row(label, first.result.method, {}, None, setup=first.setup, checkpoint=first.result.selection)
    row.web_trained, row.adaptation = first.web_trained, first.adaptation
    picked: dict[str, dict[int, StoredRun]] = {column: {} for column in columns}
    values: dict[str, dict[int, float]] = {column: {} for column in columns}
    found = {place: among for place, among in sorted(_by_place(runs, notes).items()) if place[0] in picked}
    judge = Judge(rule, metric, runs)
    winners = _choose(row, found, judge, notes) if first.parsed.sweep.grid else None
    for (column, target, seed), among in found.items():
        if run := among[0] if winners is None else winners.get((column, target, seed)):
            picked[column][seed], values[column][seed] = run, judge.shown(run)[target][metric]
            row.chosen += [] if winners is None else [{"column": column, "seed": seed, "settings": run.point}]
    for column in columns:
        row.cells[column] = cell = Cell.of(values[column])
        if cell:
            cell.warnings = [f"seed {n}: {text}" for n, run in picked[column].items() for text in run.result.warnings]
    row.mean = mean_of(row.cells.values())
    return row


def _by_place(runs: Sequence[StoredRun], notes: list[str]) -> dict[Place, list[StoredRun]]:
    found: dict[Place, dict[str, StoredRun]] = defaultdict(dict)
    for run in (run for run in runs if not run.parsed.sweep.tuning_for):
        for target, scores in run.scores.items():
            key = key_of([run.point, run.parsed.sweep.chosen_on])
            first = found[run.column(target), target, run.result.seed].setdefault(key, run)
            if first is not run and (first.path, first.scores[target]) != (run.path, scores):
                notes.append(f"{run.path} repeats {first.path}, and is left out.")
    return {place: in_order(among.values()) for place, among in found.items()}


def _choose(row: Row, found: dict[Place, list[StoredRun]], judge: Judge, notes: list[str]) -> dict[Place, StoredRun]:
    """The winner of each place. A seed that ran no search of its own takes the settings that won on another."""
    searched = {place: [run for run in runs if run.parsed.sweep.chosen_on is None] for place, runs in found.items()}
    points = {key_of(run.point) for runs in searched.values() for run in runs}
    drawn = any(run.parsed.sweep.draw for runs in searched.values() for run in runs)  # each seed draws anew
    expected = max(map(len, searched.values())) if drawn else len(points)
    winners: dict[Place, StoredRun] = {}
    for (column, target, seed), runs in sorted(found.items(), key=lambda item: not searched[item[0]]):
        where = f"{row.label}, {column}, seed {seed}"
        if own := searched[column, target, seed]:
            best = judge.winner(own, target)
            row.candidates += [
                Trial(column, seed, run.parsed.sweep.draw, run.point, judge.score(run, target), run is best)
                for run in own
            ]
            if best is None:
                notes.append(f"{where}: it lacks the runs of `sweep --leave-source-out`.")
            elif len(own) < expected:
                notes.append(f"{where}: chosen among {len(own)} of {expected} settings.")
        else:
            origin = column, target, runs[-1].parsed.sweep.chosen_on or 0
            won = winners.get(origin) if searched.get(origin) else runs[-1]
            best = next((run for run in runs if won and run.point == won.point), None)
            if best is None:
                notes.append(f"{where}: it did not run the settings that win on seed {origin[2]}, and is left out.")
        if best:
            winners[column, target, seed] = best
    return winners
