"""A table's figures as plain text, ready for any format, and as a chart."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from textwrap import fill
from typing import NamedTuple

from sagnet_rp.errors import first_few
from sagnet_rp.experiments.report.results import STATEMENTS, key_of
from sagnet_rp.experiments.report.table import Cell, Difference, Figures, Row, Trial, mean_of
from sagnet_rp.files.figures import new_figure, plain, save_figure

MISSING = "missing"
MARKERS = "osD^v"


class Bold(str):
    """A cell's text that is set in bold."""


class Sheet(NamedTuple):
    kind: str
    title: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str]
    remarks: int = 0
    """How many of the last notes are about single runs."""


def sheets_of(table: Figures, candidates: bool) -> list[Sheet]:
    """The scores, then the differences and the candidates where there are any."""
    sheets = [
        scores_sheet(table),
        _sources_sheet(table),
        _differences_sheet(table),
        *([_candidates_sheet(table)] if candidates else []),
    ]
    return [sheet for sheet in sheets if sheet.rows]


def scores_sheet(table: Figures) -> Sheet:
    header = ["Method", *_headings(table), table.mean_heading, "n"] + (
        [f"vs {table.baseline}"] if table.baseline else []
    )
    spread = "standard error, as DomainBed takes it," if _is_domainbed(table) else "standard deviation"
    notes = [f"Mean ± {spread} over n seeds.", *table.notes]
    notes += ["The difference is paired by seed, with its 95% interval from two seeds on."] if table.baseline else []
    notes += _significance(table) + (["† Seen in tuning."] if table.seen_in_tuning else [])
    warnings = [
        f"{row.label}, {column}, {text.rstrip('.')}"
        for row in table.rows
        for column, cell in row.cells.items()
        for text in (cell.warnings if cell else ())
    ]
    remarks = [*table.warnings, *([f"‡ {first_few(warnings)}."] if warnings else [])]
    return Sheet(
        "scores", table.title, header, [_scores(row, table) for row in table.rows], notes + remarks, len(remarks)
    )


def _is_domainbed(table: Figures) -> bool:
    return table.protocol.get("split") == "domainbed"


def _sources_sheet(table: Figures) -> Sheet:
    """Of a single-source table: the mean over each source's targets."""
    sources = defaultdict(list)
    for column in table.columns if table.protocol.get("single_source") else ():
        sources[column.partition(" → ")[0]].append(column)
    rows = [
        replace(row, cells={name: mean_of(row.cells[c] for c in own) for name, own in sources.items()}, differences={})
        for row in table.rows
        if sources and not row.published
    ]
    sheet = scores_sheet(replace(table, columns=[*sources], rows=rows, notes=[], warnings=[]))
    return sheet._replace(kind="sources", title=f"By source. {table.title}")


def _headings(table: Figures) -> list[str]:
    return [table.headings.get(name, name) + ("†" if name in table.seen_in_tuning else "") for name in table.columns]


def _seeds(cells: Iterable[Cell | None]) -> int:
    return max((cell.n or 0 for cell in cells if cell), default=0)


def _scores(row: Row, table: Figures) -> list[str]:
    n = _seeds(row.cells.values())

    def text(cell: Cell | None, gap: Difference | None) -> str:
        if cell is None:
            return "-" if row.published else MISSING
        shown = f"{100 * cell.mean:.{table.published_digits if row.published else 1}f}"
        scale = (
            math.sqrt(cell.n - 1) / cell.n if cell.n and _is_domainbed(table) else 1
        )  # the population's, over root n
        shown += "" if cell.std is None else f" ± {100 * scale * cell.std:.1f}"
        shown += ("*" if gap and gap.significant else "") + ("‡" if cell.warnings else "")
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
    return shown + ("*" if gap.significant else "") + (f" (n={gap.n})" if gap.n != n else "")


def _significance(table: Figures) -> list[str]:
    tests = f"paired t-test, Holm's correction for {table.comparisons} comparison{'s' if table.comparisons > 1 else ''}"
    if any(gap and gap.significant for row in table.rows for gap in (row.difference, *row.differences.values())):
        return [f"* Differs from {table.baseline} at the 5% level ({tests})."]
    return [f"No difference is significant at the 5% level ({tests})."] if table.comparisons else []


def _differences_sheet(table: Figures) -> Sheet:
    rows = []
    for row in table.rows if len(table.columns) > 1 else ():
        if n := _seeds(row.differences.values()):
            rows.append([row.label, *(_gap(gap, n) for gap in (*row.differences.values(), row.difference)), str(n)])
    notes = ["In points, paired by seed, ± half of the 95% interval, which is not corrected.", *_significance(table)]
    title = f"Differences from {table.baseline}. {table.title}"
    return Sheet("differences", title, ["Method", *_headings(table), table.mean_heading, "n"], rows, notes)


def _candidates_sheet(table: Figures) -> Sheet:
    def text(candidate: Trial | None) -> str:
        if candidate is None or candidate.score is None:
            return MISSING
        return Bold(f"{100 * candidate.score:.2f} winner") if candidate.winner else f"{100 * candidate.score:.2f}"

    rows = []
    for row in table.rows:
        lines: dict[tuple[int, int, str], dict[str, Trial]] = {}
        for one in row.candidates:
            lines.setdefault((one.seed, one.draw or 0, key_of(one.settings)), {})[one.column] = one
        for _, line in sorted(lines.items(), key=lambda item: item[0]):
            first = next(iter(line.values()))
            words = [] if first.draw is None else [f"draw {first.draw}"]
            words += [f"{name}={value}" for name, value in first.settings.items()]
            cells = [text(line.get(column)) for column in table.columns]
            rows.append([f"{row.label}: {', '.join(words) or 'defaults'}", str(first.seed), *cells])
    title = f"Candidates, scored by {STATEMENTS[table.selection]} (%)"
    return Sheet("candidates", title, ["Method and settings", "Seed", *_headings(table)], rows, [])


class Series(NamedTuple):
    label: str
    points: Sequence[tuple[float, float] | None]
    """Mean and spread as fractions, or None where missing."""
    hollow: bool


class Panel(NamedTuple):
    title: str
    columns: Sequence[str]
    series: Sequence[Series]
    note: str


def plot_comparison(panels: Sequence[Panel], path: Path) -> None:
    figure = new_figure(max(9.0, 3 + 0.9 * max(len(panel.columns) for panel in panels)), 4.6 * len(panels))
    for axes, panel in zip(figure.subplots(len(panels), squeeze=False)[:, 0], panels, strict=True):
        handles = []
        for number, series in enumerate(panel.series):
            offset = 0.7 * ((number + 0.5) / len(panel.series) - 0.5)
            found = [(place + offset, *point) for place, point in enumerate(series.points) if point]
            places, means, spreads = ([entry[n] * scale for entry in found] for n, scale in enumerate((1, 100, 100)))
            face = "white" if series.hollow else None
            handles.append(axes.errorbar(places, means, spreads, fmt=MARKERS[number % len(MARKERS)], mfc=face))
        for place in range(0, len(panel.columns), 2):
            axes.axvspan(place - 0.5, place + 0.5, color="0.95", zorder=0)
        axes.set_xticks(range(len(panel.columns)), [plain(name).replace(" → ", "\n→ ") for name in panel.columns])
        axes.set(xlim=(-0.5, len(panel.columns) - 0.5), ylabel="%")
        axes.set_title(plain(fill(panel.title, 80)), fontsize=10)
        axes.set_xlabel(plain(fill(panel.note, 110)), fontsize=8)
        axes.grid(axis="y", color="0.88")
        labels = [" " + plain(fill(series.label, 36)) for series in panel.series]
        axes.legend(handles, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9)
    save_figure(figure, path)


def draw_chart(tables: Sequence[Figures], path: Path) -> None:
    panels = []
    for table in tables:
        sheet = scores_sheet(table)
        series = [
            Series(
                row.label,
                [(cell.mean, cell.std or 0) if cell else None for cell in (*row.cells.values(), row.mean)],
                row.published,
            )
            for row in table.rows
        ]
        notes = [note for note in sheet.notes if not note.startswith(("The difference", "* ", "No difference"))]
        panels.append(Panel(table.title, sheet.header[1 : len(table.columns) + 2], series, " ".join(notes)))
    plot_comparison(panels, path)
