"""A table's figures as plain text, ready for any format."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from sagnet_rp.errors import first_few
from sagnet_rp.experiments.reporting.cells import Candidate, Cell, Difference, Row
from sagnet_rp.experiments.reporting.choice import STATEMENTS
from sagnet_rp.experiments.reporting.runs import key_of

if TYPE_CHECKING:
    from sagnet_rp.experiments.reporting.table import Table

MISSING = "missing"


class Bold(str):
    """A cell's text that is set in bold."""


class Sheet(NamedTuple):
    kind: str
    title: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str]


def sheets_of(table: "Table", candidates: bool) -> list[Sheet]:
    """The scores, then the differences and the candidates where there are any."""
    sheets = [scores_sheet(table), _differences_sheet(table), *([_candidates_sheet(table)] if candidates else [])]
    return [sheet for sheet in sheets if sheet.rows]


def scores_sheet(table: "Table") -> Sheet:
    header = ["Method", *_headings(table), "Mean", "n"] + ([f"vs {table.baseline}"] if table.baseline else [])
    notes = ["Mean ± standard deviation over n seeds.", *table.notes]
    notes += ["The difference is paired by seed, with its 95% interval from two seeds on."] if table.baseline else []
    notes += _significance(table) + ["† Seen in tuning."] * bool(table.seen_in_tuning)
    warnings = [
        f"{row.label}, {column}, {text.rstrip('.')}"
        for row in table.rows
        for column, cell in row.cells.items()
        for text in (cell.warnings if cell else ())
    ]
    notes += [f"‡ {first_few(warnings)}."] if warnings else []
    return Sheet("scores", table.title, header, [_scores(row, table) for row in table.rows], notes)


def _headings(table: "Table") -> list[str]:
    return [table.headings.get(name, name) + "†" * (name in table.seen_in_tuning) for name in table.columns]


def _seeds(cells: Iterable[Cell | None]) -> int:
    return max((cell.n or 0 for cell in cells if cell), default=0)


def _scores(row: Row, table: "Table") -> list[str]:
    n = _seeds(row.cells.values())

    def text(cell: Cell | None, gap: Difference | None) -> str:
        if cell is None:
            return "-" if row.published else MISSING
        shown = f"{100 * cell.mean:.{table.published_digits if row.published else 1}f}"
        shown += "" if cell.std is None else f" ± {100 * cell.std:.1f}"
        shown += "*" * bool(gap and gap.significant) + "‡" * bool(cell.warnings)
        shown += f" (n={cell.n})" if cell.n and cell.n < n else ""
        return Bold(shown) if cell.best else shown

    cells = [text(cell, row.differences.get(name)) for name, cell in row.cells.items()]
    texts = [row.label, *cells, text(row.mean, row.difference), str(n or "-")]
    return [*texts, _gap(row.difference, n, ends=True)] if table.baseline else texts


def _gap(gap: Difference | None, n: int, ends: bool = False) -> str:
    if gap is None:
        return "-"
    shown = f"{100 * gap.mean:+z.1f}"
    if gap.interval is not None:
        low, high = 100 * (gap.mean - gap.interval), 100 * (gap.mean + gap.interval)
        shown += f" [{low:+z.1f}, {high:+z.1f}]" if ends else f" ± {100 * gap.interval:.1f}"
    return shown + "*" * gap.significant + (f" (n={gap.n})" if gap.n != n else "")


def _significance(table: "Table") -> list[str]:
    tests = f"paired t-test, Holm's correction for {table.comparisons} comparison" + "s" * (table.comparisons > 1)
    if any(gap and gap.significant for row in table.rows for gap in (row.difference, *row.differences.values())):
        return [f"* Differs from {table.baseline} at the 5% level ({tests})."]
    return [f"No difference is significant at the 5% level ({tests})."] if table.comparisons else []


def _differences_sheet(table: "Table") -> Sheet:
    rows = []
    for row in table.rows if len(table.columns) > 1 else ():
        if n := _seeds(row.differences.values()):
            rows.append([row.label, *(_gap(gap, n) for gap in (*row.differences.values(), row.difference)), str(n)])
    notes = ["In points, paired by seed, ± half of the 95% interval, which is not corrected.", *_significance(table)]
    title = f"Differences from {table.baseline}. {table.title}"
    return Sheet("differences", title, ["Method", *_headings(table), "Mean", "n"], rows, notes)


def _candidates_sheet(table: "Table") -> Sheet:
    def text(candidate: Candidate | None) -> str:
        if candidate is None or candidate.score is None:
            return MISSING
        return Bold(f"{100 * candidate.score:.2f} winner") if candidate.winner else f"{100 * candidate.score:.2f}"

    rows = []
    for row in table.rows:
        lines: dict[tuple[int, int, str], dict[str, Candidate]] = {}
        for one in row.candidates:
            lines.setdefault((one.seed, one.draw or 0, key_of(one.settings)), {})[one.column] = one
        for _, line in sorted(lines.items(), key=lambda item: item[0]):
            first = next(iter(line.values()))
            words = [f"draw {first.draw}"] * (first.draw is not None)
            words += [f"{name}={value}" for name, value in first.settings.items()]
            cells = [text(line.get(column)) for column in table.columns]
            rows.append([f"{row.label}: {', '.join(words) or 'defaults'}", str(first.seed), *cells])
    title = f"Candidates, scored by {STATEMENTS[table.selection]} (%)"
    return Sheet("candidates", title, ["Method and settings", "Seed", *_headings(table)], rows, [])
