"""Tables as text. Names are escaped for each format."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from html import escape as escape_html
from math import ceil
from typing import TYPE_CHECKING

import numpy as np

from sagnet_rp.experiments.report.sheets import Bold, Sheet, sheets_of
from sagnet_rp.experiments.report.table import Cell, Difference, Figures, Row
from sagnet_rp.files.formats import FORMAT
from sagnet_rp.files.text import markdown_text, printable
from sagnet_rp.files.writing import csv_text

if TYPE_CHECKING:
    from pandas import DataFrame

LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
    "→": r"$\to$",
    "†": r"\dag{}",
    "‡": r"\ddag{}",
}
LATEX_FIT = r"\ifdefined\resizebox\ifdim\wd0>\linewidth\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi\usebox0"
LATEX_WIDTH = 180  # characters in a row. A wider table would shrink until nobody could read it.
FIELDS = ["table", "method", "column", "mean", "std", "interval", "n", "checkpoint", "selection", "seen_in_tuning"]
FIELDS += ["best", "p_value", "p_corrected", "significant", "saw_targets", "web_trained", "warnings"]


def _sheets(tables: Sequence[Figures]) -> list[Sheet]:
    return [sheet for table in tables for sheet in sheets_of(table, table.show_candidates)]


def _cells(texts: Iterable[str], escape: Callable[[str], str], bold: str) -> list[str]:
    return [bold % escape(text) if isinstance(text, Bold) else escape(text) for text in texts]


def markdown(tables: Sequence[Figures]) -> str:
    escape = markdown_text
    parts = []
    for sheet in _sheets(tables):
        lines = [f"| {' | '.join(_cells(row, escape, '**%s**'))} |" for row in (sheet.header, *sheet.rows)]
        lines.insert(1, "|---|" + "--:|" * (len(sheet.header) - 1))
        parts += [escape(sheet.title), "\n".join(lines), escape(" ".join(sheet.notes))]
    return "\n\n".join(filter(None, parts)) + "\n"


def html(tables: Sequence[Figures]) -> str:
    parts = []
    for sheet in _sheets(tables):
        head = "".join(f"<th>{escape_html(name)}</th>" for name in sheet.header)
        body = "".join(
            f"<tr><td>{'</td><td>'.join(_cells(row, escape_html, '<b>%s</b>'))}</td></tr>" for row in sheet.rows
        )
        parts.append(
            f"<p>{escape_html(sheet.title)}</p><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
        )
        parts.append(f"<p><small>{escape_html(' '.join(sheet.notes))}</small></p>")
    return (
        f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'  # a name's dollar signs start no formula
    )


def latex(tables: Sequence[Figures]) -> str:
    """Return the tables for a paper, and so without the candidates."""
    lines = [r"% Needs \usepackage{booktabs}. With graphicx, a table that is too wide shrinks to fit."]
    for table in tables:
        for sheet in sheets_of(table, candidates=False):
            for part in _page_wide_parts(sheet):
                lines += _latex_table(table, part)
    return "\n".join(lines) + "\n"


def _page_wide_parts(sheet: Sheet) -> list[Sheet]:
    """Divide a wide sheet's columns among several sheets, each of which begins with the names of the rows."""
    grid = [sheet.header, *sheet.rows]
    name_width, *widths = [max(map(len, column)) + 2 for column in zip(*grid, strict=True)]
    room = max(LATEX_WIDTH - name_width, LATEX_WIDTH / 2)  # long names take at most half
    count = min(len(widths), ceil(sum(widths) / room))
    parts = []
    for number, columns in enumerate(np.array_split(range(1, len(sheet.header)), count), start=1):
        header, *rows = [[row[0], *(row[column] for column in columns)] for row in grid]
        parts.append(sheet._replace(header=header, rows=rows, part=number))
    return parts


def _latex_table(table: Figures, sheet: Sheet) -> list[str]:
    """Return one table's lines. Its legend is in the caption or, where the user gave that, below the table."""
    named = partial(_latex_with_names, names=table.latex_names)
    caption = named(f"{sheet.title}. " + " ".join(sheet.legend))
    legend = []
    if sheet.part > 1:
        caption = "The previous table, continued."
    elif table.caption and sheet.kind == "scores":
        caption = _latex_text(table.caption + (" (Oracle selection.)" if table.selection == "oracle" else ""))
        legend = [rf"\par\smallskip\parbox{{\linewidth}}{{\footnotesize {named(' '.join(sheet.legend))}}}"]

    body = []
    for name, *figures in sheet.rows:
        body.append(" & ".join([named(name), *_cells(figures, _latex_figure, r"\textbf{%s}")]) + r" \\")
    if sheet.kind == "scores" and (published := sum(row.published for row in table.rows)):
        body.insert(-published, r"\midrule")
    suffix = "" if sheet.kind == "scores" else f"-{sheet.kind}"
    if sheet.part > 1:
        suffix += f"-{sheet.part}"
    return [
        *(f"% {printable(remark)}" for remark in sheet.remarks if sheet.part == 1),
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{caption}}}",
        *([rf"\label{{{table.label}{suffix}}}"] if table.label else []),
        r"\smallskip\small\setlength{\tabcolsep}{4pt}",
        r"\sbox0{%",
        rf"\begin{{tabular}}{{l{'r' * (len(sheet.header) - 1)}}}",
        r"\toprule",
        " & ".join(map(named, sheet.header)) + r" \\",
        r"\midrule",
        *body,
        r"\bottomrule",
        r"\end{tabular}}%",
        LATEX_FIT,
        *legend,
        r"\end{table}",
    ]


def _latex_text(text: str) -> str:
    return printable(text).translate(str.maketrans(LATEX)).replace("--", "-{}-")


def _latex_figure(text: str) -> str:
    return re.sub(r"-(?=\d)", "$-$", _latex_text(text))


def _latex_with_names(text: str, names: Sequence[str]) -> str:
    """Return the text escaped, apart from these names, which are LaTeX already."""
    if not names:
        return _latex_text(text)
    longest_first = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    return "".join(part if part in names else _latex_text(part) for part in re.split(f"({longest_first})", text))


def records(tables: Sequence[Figures]) -> list[list[object]]:
    """Return the `FIELDS` of each cell and each difference, in fractions. A missing cell has n = 0."""
    lines = []
    for table in tables:
        for row in table.rows:
            gaps = {table.mean_key: row.difference, **row.differences}
            cells = [*row.cells.items(), (table.mean_key, row.mean)]
            cells += [(f"{column} minus {table.baseline}", gap) for column, gap in gaps.items() if gap]
            if row.difference_over_domains:
                cells.append((f"{table.mean_key} minus {table.baseline}, over domains", row.difference_over_domains))
            lines += [_record(table, row, column, cell) for column, cell in cells]
    return lines


def _record(table: Figures, row: Row, column: str, cell: Cell | None) -> list[object]:
    numbers = [cell.mean, cell.std, cell.interval, cell.n] if cell else [None, None, None, 0]
    rules = [row.checkpoint, "published" if row.published else table.selection]
    marks = [column in table.seen_in_tuning, bool(cell and cell.best)]
    test = [cell.p_value, cell.p_corrected, cell.significant] if isinstance(cell, Difference) else [None] * 3
    caveats = [row.adaptation is not None, row.web_trained, "; ".join(cell.warnings if cell else ())]
    return [table.title, row.label, column, *numbers, *rules, *marks, *test, *caveats]


def as_tree(tables: Sequence[Figures]) -> dict[str, object]:
    return {"format": FORMAT, "tables": [asdict(table) for table in tables]}


WRITERS: dict[str, Callable[[Sequence[Figures]], str]] = {
    "markdown": markdown,
    "latex": latex,
    "csv": lambda tables: csv_text(FIELDS, records(tables)),
    "json": lambda tables: json.dumps(as_tree(tables), indent=2, ensure_ascii=False) + "\n",
}


def _frame(table: Figures) -> "DataFrame":
    import pandas

    means = []
    for row in table.rows:
        means.append([cell.mean if cell else None for cell in (*row.cells.values(), row.mean)])
    index = pandas.Index([row.label for row in table.rows], name="method")
    return pandas.DataFrame(means, index=index, columns=[*table.columns, table.mean_key], dtype=float)


class _Shown:
    def _tables(self) -> Sequence[Figures]:
        raise NotImplementedError

    def to_markdown(self) -> str:
        return markdown(self._tables())

    def to_latex(self) -> str:
        return latex(self._tables())

    def to_dataframe(self, long: bool = False) -> "DataFrame":
        """Return the means as fractions: a row a method, and a column a held-out domain.

        Several tables are stacked by title. With `long` it has the lines of the CSV, with every figure and mark.
        """
        import pandas

        tables = self._tables()
        if long or not tables:
            return pandas.DataFrame(records(tables), columns=FIELDS)
        frames = [_frame(table) for table in tables]
        titles = [table.title for table in tables]
        return frames[0] if len(frames) == 1 else pandas.concat(frames, keys=titles, names=["table"])

    def __repr__(self) -> str:
        return self.to_markdown()

    def _repr_html_(self) -> str | None:
        return html(self._tables())


class Table(_Shown, Figures):
    """The figures of one protocol, which show themselves in every format."""

    def _tables(self) -> Sequence[Figures]:
        return [self]


@dataclass(repr=False)
class Report(_Shown):
    """One table for each protocol among the runs."""

    tables: list[Table]

    def _tables(self) -> Sequence[Table]:
        return self.tables
