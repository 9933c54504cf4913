"""From runs to tables: which runs share one, and the table across datasets."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from sagnet_rp.datasets.dataset import plain_name
from sagnet_rp.experiments.report.captions import (
    ORACLE,
    START,
    metric_in_words,
    row_labels,
    statement_of_selection,
    title_of,
)
from sagnet_rp.experiments.report.differences import compare_with_baseline
from sagnet_rp.experiments.report.formats import Table
from sagnet_rp.experiments.report.results import StoredRun, group, key_of, scored_unseen
from sagnet_rp.experiments.report.rows import make_row
from sagnet_rp.experiments.report.selection import Rule, has_a_choice
from sagnet_rp.experiments.report.table import Cell, Row, across
from sagnet_rp.runs import migrate
from sagnet_rp.runs.result import counts_in_words
from sagnet_rp.settings.loading import Tree

SAW_TARGETS = "These runs have seen the target's images, or may have: their figures are not held-out results."
SOME_SAW_TARGETS = "A row that saw the target's images, without their labels, is no held-out result."
WEB_TRAINED = "A web-trained backbone or teacher has seen such styles, and perhaps these very images, in pretraining."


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
    further_columns: Sequence[str] = ()
    """Other sets that `evaluate` has scored the runs on."""


def make_tables(runs: Sequence[StoredRun], layout: Layout) -> list[Table]:
    """Return a table for each protocol among the runs."""
    runs = [*runs, *(scored_unseen(runs) if layout.metric == "accuracy" else ())]
    tables = []
    for same_protocol in group((run for run in runs if run.scores), lambda run: _protocol(run, layout)):
        for same_images in _by_images(same_protocol):
            if columns := _columns(same_images, layout):
                tables.append(_table(same_images, columns, layout))
    tables += _across_datasets(tables)
    if layout.baseline is not None:
        compare_with_baseline(tables, layout.baseline)
    return tables


def _protocol(run: StoredRun, layout: Layout) -> Tree:
    return run.protocol if layout.side_by_side else run.setup | run.protocol


def _by_images(runs: list[StoredRun]) -> list[list[StoredRun]]:
    """Return the runs in groups, so that those on files of the same names but of other content stand apart."""
    hashes = migrate.image_hashes([run.result.inputs for run in runs])
    hash_of = {id(run): digest for run, digest in zip(runs, hashes, strict=True)}
    return group(runs, lambda run: hash_of[id(run)])


def _columns(runs: list[StoredRun], layout: Layout) -> list[str]:
    protocol = runs[0].protocol
    domains = protocol["domains"]
    target_of = {run.column(name): name for run in runs if not run.is_for_tuning for name in run.scores}
    if not protocol["scored_on"] and (layout.targets or layout.every_domain):
        if protocol["single_source"]:
            target_of |= {f"{one} → {target}": target for one in domains for target in domains if one != target}
        elif target_of.keys() & set(domains):
            target_of |= {name: name for name in domains}
    asked = {plain_name(name) for name in layout.targets}
    return sorted(column for column, target in target_of.items() if target in asked or not asked)


def _table(runs: list[StoredRun], columns: list[str], layout: Layout) -> Table:
    protocol = _protocol(runs[0], layout)
    rule = layout.rule
    if rule == "oracle" and not any(has_a_choice(run, rule) for run in runs):
        rule = "source_validation"
    further = [] if protocol["scored_on"] else list(layout.further_columns)
    table = Table(title_of(runs, layout.metric, rule), protocol, layout.metric, rule, [*columns, *further], [], [])
    table.further_columns = further
    table.dataset = min((run.result.dataset for run in runs if run.result.dataset), default=None)
    table.headings = {column: layout.names[column] for column in table.columns if column in layout.names}
    if layout.metric == "worst_domain":
        table.mean_heading = "Worst"

    by_recipe = sorted(group(runs, lambda run: run.recipe), key=lambda members: members[0].result.method)
    labels = row_labels([members[0] for members in by_recipe], layout.names, rule)
    for members, label in zip(by_recipe, labels, strict=True):
        row, warnings = make_row(members, label, columns, further, rule, layout.metric)
        table.rows.append(row)
        table.warnings += warnings
    table.notes = _notes(table, runs)
    table.mark_best()
    return table


def _notes(table: Table, runs: list[StoredRun]) -> list[str]:
    notes, domains, columns = [], table.protocol["domains"], table.domain_columns
    if table.protocol["saw_targets"]:
        notes.append(SAW_TARGETS)
    elif any(row.adaptation for row in table.rows):
        notes.append(SOME_SAW_TARGETS)
    notes.append(statement_of_selection(runs, table.selection))
    results = [run.result for run in runs if not run.further]
    notes += counts_in_words(_most(one.left_out for one in results), _most(one.copies for one in results))
    if set(columns) < set(domains):
        notes.append(f"The {table.mean_heading.lower()} is over {len(columns)} of the {len(domains)} domains.")
    if table.further_columns:
        names = ", ".join(table.further_columns)
        notes.append(f"The mean leaves out {names}, where each cell is the mean over a seed's runs.")
    if any(row.web_trained for row in table.rows):
        notes.append(WEB_TRAINED)
    return notes


def _most(counts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    """Return each domain's largest count."""
    largest: dict[str, int] = {}
    for by_domain in counts:
        largest |= {domain: max(count, largest.get(domain, 0)) for domain, count in by_domain.items()}
    return dict(sorted(largest.items()))


def _across_datasets(tables: list[Table]) -> list[Table]:
    """Return a table with a column for each dataset, wherever several share a backbone and a rule of selection."""
    alike = defaultdict(list)
    for table in tables:
        protocol = table.protocol
        is_held_out = not protocol["saw_targets"] and not protocol["scored_on"]
        if table.dataset and is_held_out and table.domain_columns == protocol["domains"]:
            alike[key_of([protocol.get(name) for name in (*START, "data.size", "selection.rule")])].append(table)
    across_datasets = []
    for members in alike.values():
        by_dataset = {str(table.dataset): table for table in members}
        if 1 < len(by_dataset) == len(members):
            across_datasets.append(_table_of_means(by_dataset))
    return across_datasets


def _table_of_means(by_dataset: dict[str, Table]) -> Table:
    datasets = sorted(by_dataset)
    rows: dict[str, Row] = {}
    for dataset in datasets:
        for own in by_dataset[dataset].rows:
            empty = Row(own.label, own.method, dict.fromkeys(datasets), None)
            row = rows.setdefault(own.label, empty)
            row.web_trained, row.adaptation = own.web_trained, own.adaptation
            row.cells[dataset] = Cell.of(own.mean.by_seed) if own.mean else None
    for row in rows.values():
        row.mean = across(row.cells.values())

    first = by_dataset[datasets[0]]
    notes = [f"Each cell is the {first.mean_heading.lower()} over that dataset's held-out domains."]
    if any(row.adaptation for row in rows.values()):
        notes.append(SOME_SAW_TARGETS)
    if any(row.web_trained for row in rows.values()):
        notes.append(WEB_TRAINED)
    title = f"Held-out {metric_in_words(first.metric)} (%) by dataset" + (ORACLE if first.selection == "oracle" else "")
    protocol = first.protocol | {"domains": datasets, "data": None}
    table = Table(title, protocol, first.metric, first.selection, datasets, list(rows.values()), notes)
    table.mean_heading = "Avg"
    table.mark_best()
    return table
