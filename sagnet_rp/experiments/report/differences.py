"""Comparing a table's rows with its baseline."""

import copy
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from sagnet_rp.errors import UserError, first_few
from sagnet_rp.experiments.report.results import key_of
from sagnet_rp.experiments.report.table import Difference, Figures, Row, correct


def compare_with_baseline(tables: Sequence[Figures], baseline: str) -> None:
    """Put the baseline first in each table that has it, and give the other rows their differences from it."""
    for table in tables:
        if table.protocol["saw_targets"] and not _named(table, baseline):
            table.rows += _held_out_baseline(table, tables, baseline)
    compared = [_compare(table, baseline) for table in tables]
    if tables and not any(compared):
        labels = list(dict.fromkeys(row.label for table in tables for row in table.rows))
        raise UserError(f"--baseline {baseline!r} is not the name of one row; choose from {first_few(labels, 30)}")


def _named(table: Figures, baseline: str) -> list[Row]:
    return [row for row in table.rows if baseline in (row.label, row.method)]


def _held_out_baseline(table: Figures, tables: Sequence[Figures], baseline: str) -> list[Row]:
    """Return copies of the baseline's rows from the table that differs from this one only in not seeing the target."""
    rows = []
    for other in tables:
        if other.protocol == table.protocol | {"saw_targets": False} and other.columns == table.columns:
            rows += [replace(copy.deepcopy(row), label=f"{row.label} (held out)") for row in _named(other, baseline)]
    for row in rows:
        for cell in filter(None, [*row.cells.values(), row.mean]):
            cell.best = False
    return rows


def _compare(table: Figures, baseline: str) -> bool:
    """Return whether the table has the baseline. Where backbones stand side by side, each row meets its own."""
    matches = _named(table, baseline)
    baseline_of = {key_of(row.setup): row for row in matches}
    if not matches or len(baseline_of) < len(matches):
        return False

    blocks: dict[str, list[Row]] = defaultdict(list)
    baselines_first = sorted(table.rows, key=lambda row: baseline_of.get(key_of(row.setup)) is not row)
    for row in baselines_first:
        blocks[key_of(matches[0].setup if len(matches) == 1 else row.setup)].append(row)
    table.baseline = matches[0].label if len(matches) == 1 else baseline
    table.rows = [row for rows in blocks.values() for row in rows]

    tests = []
    for setup, base in baseline_of.items():
        for row in blocks[setup][1:]:
            tests += _set_differences(table, row, base)
    table.comparisons = correct(tests)
    return True


def _set_differences(table: Figures, row: Row, base: Row) -> list[Difference]:
    """Give the row its differences, and return those that count as tests."""
    row.differences = {name: Difference.between(cell, base.cells[name]) for name, cell in row.cells.items()}
    tests = list(row.differences.values())
    by_domain = [row.differences[column] for column in table.domain_columns]
    if len(by_domain) == 1:  # then the mean is no further test
        row.difference = by_domain[0]
    else:
        row.difference = Difference.between(row.mean, base.mean)
        tests.append(row.difference)

    if row.difference and len(by_domain) > 1 and table.metric != "worst_domain":
        seeds = row.difference.by_seed
        means = [sum(gap.by_seed[seed] for seed in seeds) / len(seeds) for gap in by_domain if gap]
        row.difference_over_domains = Difference.tested(dict(enumerate(means)))
    return [gap for gap in tests if gap]
