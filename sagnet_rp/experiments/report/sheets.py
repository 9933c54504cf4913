"""A table's figures as plain text, ready for any format. A spread follows ±, and an interval stands in brackets."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from sagnet_rp.errors import first_few
from sagnet_rp.experiments.report.results import key_of
from sagnet_rp.experiments.report.selection import STATEMENTS
from sagnet_rp.experiments.report.table import FEWEST, Cell, Difference, Figures, Row, Trial, across

MISSING = "missing"


class Bold(str):
    """A cell's text that is set in bold."""


class Sheet(NamedTuple):
    kind: str
    title: str
    header: list[str]
    rows: list[list[str]]
    legend: list[str]
    """What the figures and the marks mean."""
    remarks: Sequence[str] = ()
    """About single runs, which a paper does not print."""
    part: int = 1
    """Counts the parts of a sheet that is too wide for a page."""

    @property
    def notes(self) -> list[str]:
        return [*self.legend, *self.remarks]


def sheets_of(table: Figures, candidates: bool) -> list[Sheet]:
    """Return the scores, and then the means by source, the differences and the candidates, where there are any."""
    sheets = [_scores_sheet(table), _sources_sheet(table), _differences_sheet(table)]
    if candidates:
        sheets.append(_candidates_sheet(table))
    return [sheet for sheet in sheets if sheet.rows]


def headings_of(table: Figures) -> list[str]:
    """Return the headings of the columns, and then that of their mean."""
    marked = [table.headings.get(name, name) + ("†" if name in table.seen_in_tuning else "") for name in table.columns]
    return [*marked, table.mean_heading]


def notes_on_scores(table: Figures) -> list[str]:
    spread = "standard error, as DomainBed takes it," if table.shows_standard_error else "standard deviation"
    notes = [f"Mean ± {spread} over n seeds.", *table.notes]
    if any(cell and cell.std for row in table.rows if row.published for cell in (*row.cells.values(), row.mean)):
        notes.append("A published figure's spread is its authors' own, and stands in parentheses.")
    if table.seen_in_tuning:
        notes.append("† Seen in tuning.")
    return notes


def _scores_sheet(table: Figures) -> Sheet:
    header = ["Method", *headings_of(table), "n"]
    legend = notes_on_scores(table)
    if any(cell and cell.best for row in table.rows for cell in row.cells.values()):
        legend.append(f"Bold is the {'lowest' if table.metric == 'calibration_error' else 'highest'} of a column.")
    if table.baseline:
        header.append(f"vs {table.baseline}")
        header += [f"Over {_units(table)}"] if _has_domain_intervals(table) else []
        legend += _notes_on_differences(table) + _notes_on_tests(table)

    warnings = []
    for row in table.rows:
        for column, cell in row.cells.items():
            warnings += [f"{row.label}, {column}, {text.rstrip('.')}" for text in (cell.warnings if cell else ())]
    remarks = list(table.warnings)
    if warnings:
        legend.append("‡ A run of this cell gave a warning.")
        remarks.append(f"‡ {first_few(warnings)}.")
    return Sheet("scores", table.title, header, [_scores(row, table) for row in table.rows], legend, remarks)


def _scores(row: Row, table: Figures) -> list[str]:
    seeds = _seeds(row.cells.values())
    texts = [row.label]
    texts += [_score(table, row, cell, row.differences.get(name), seeds) for name, cell in row.cells.items()]
    texts += [_score(table, row, row.mean, row.difference, seeds), str(seeds or "-")]
    if table.baseline:
        texts.append(_difference(row.difference, seeds))
    if table.baseline and _has_domain_intervals(table):
        texts.append(_interval(row.difference_over_domains) or "-")
    return texts


def _score(table: Figures, row: Row, cell: Cell | None, gap: Difference | None, seeds: int) -> str:
    if cell is None:
        return "-" if row.published else MISSING
    text = f"{100 * cell.mean:.{table.published_digits if row.published else 1}f}"
    if (spread := table.spread(cell)) is not None:
        text += f" ({100 * spread:.1f})" if row.published else f" ± {100 * spread:.1f}"
    if gap and gap.significant:
        text += "*"
    if cell.warnings:
        text += "‡"
    if cell.n and cell.n < seeds:
        text += f" (n={cell.n})"
    return Bold(text) if cell.best else text


def _difference(gap: Difference | None, seeds: int) -> str:
    if gap is None:
        return "-"
    text = f"{100 * gap.mean:+z.1f} {_interval(gap)}".rstrip()
    if gap.significant:
        text += "*"
    return text if gap.n == seeds else f"{text} (n={gap.n})"


def _interval(gap: Difference | None) -> str:
    if gap is None or gap.interval is None:
        return ""
    return f"[{100 * (gap.mean - gap.interval):+z.1f}, {100 * (gap.mean + gap.interval):+z.1f}]"


def _seeds(cells: Iterable[Cell | None]) -> int:
    return max((cell.n or 0 for cell in cells if cell), default=0)


def _units(table: Figures) -> str:
    if not table.protocol["data"]:
        return "datasets"
    return "pairs" if table.protocol["single_source"] else "domains"


def _has_domain_intervals(table: Figures) -> bool:
    return any(_interval(row.difference_over_domains) for row in table.rows)


def _notes_on_differences(table: Figures) -> list[str]:
    notes = [f"A difference is paired by seed. Its brackets are the 95% interval over seeds, from {FEWEST} seeds on."]
    if _has_domain_intervals(table):
        units = _units(table)
        notes.append(f"Its 95% interval over {units} has a column of its own, and says more about other {units}.")

    has_other_seeds = is_rounded = False
    base = table.rows[0]
    for row in table.rows:
        if row.difference is None:
            base = row if not row.differences else base
        elif row.mean and base.mean and row.mean.by_seed.keys() != base.mean.by_seed.keys():
            has_other_seeds = True
        elif row.mean and base.mean:
            printed = round(100 * row.mean.mean, 1) - round(100 * base.mean.mean, 1)
            is_rounded |= abs(printed - round(100 * row.difference.mean, 1)) > 0.05
    if has_other_seeds:
        notes.append("It takes only the seeds that both rows have, so it is not always the difference of their means.")
    if is_rounded:
        notes.append("It is taken before the means are rounded.")
    return notes


def _notes_on_tests(table: Figures) -> list[str]:
    if not table.comparisons:
        return []
    plural = "s" if table.comparisons > 1 else ""
    tests = f"paired t-test over seeds, Holm's correction for {table.comparisons} comparison{plural}"
    if any(gap and gap.significant for row in table.rows for gap in (row.difference, *row.differences.values())):
        return [f"* Differs from {table.baseline} at the 5% level ({tests})."]
    return [f"No difference is significant at the 5% level ({tests})."]


def _sources_sheet(table: Figures) -> Sheet:
    """Return the mean over each source's targets, for a table of single sources."""
    columns_of = defaultdict(list)
    for column in table.domain_columns if table.protocol.get("single_source") else ():
        columns_of[column.partition(" → ")[0]].append(column)
    rows = []
    for row in table.rows:
        if columns_of and not row.published:
            cells = {source: across(row.cells[column] for column in own) for source, own in columns_of.items()}
            rows.append(replace(row, cells=cells, differences=dict.fromkeys(cells) if row.differences else {}))
    if not rows:
        return Sheet("sources", "", [], [], [])
    sheet = _scores_sheet(
        replace(table, columns=list(columns_of), further_columns=[], rows=rows, notes=[], warnings=[])
    )
    return sheet._replace(kind="sources", title=f"By source. {table.title}")


def _differences_sheet(table: Figures) -> Sheet:
    rows = []
    for row in table.rows if len(table.columns) > 1 else ():
        if seeds := _seeds(row.differences.values()):
            gaps = [_difference(gap, seeds) for gap in (*row.differences.values(), row.difference)]
            rows.append([row.label, *gaps, str(seeds)])
    legend = ["In points, paired by seed. The brackets are the 95% interval over seeds, which is not corrected."]
    title = f"Differences from {table.baseline}. {table.title}"
    return Sheet("differences", title, ["Method", *headings_of(table), "n"], rows, legend + _notes_on_tests(table))


def _candidates_sheet(table: Figures) -> Sheet:
    rows, columns = [], table.domain_columns
    for row in table.rows:
        lines: dict[tuple[int, int, str], dict[str, Trial]] = defaultdict(dict)
        for trial in row.candidates:
            lines[trial.seed, trial.draw or 0, key_of(trial.settings)][trial.column] = trial
        for key in sorted(lines):
            first = next(iter(lines[key].values()))
            words = [] if first.draw is None else [f"draw {first.draw}"]
            words += [f"{name}={value}" for name, value in first.settings.items()]
            cells = [_trial(lines[key].get(column)) for column in columns]
            rows.append([f"{row.label}: {', '.join(words) or 'defaults'}", str(first.seed), *cells])
    title = f"Candidates, scored by {STATEMENTS[table.selection]} (%)"
    return Sheet("candidates", title, ["Method and settings", "Seed", *headings_of(table)[: len(columns)]], rows, [])


def _trial(trial: Trial | None) -> str:
    if trial is None or trial.score is None:
        return MISSING
    return Bold(f"{100 * trial.score:.2f} winner") if trial.winner else f"{100 * trial.score:.2f}"
