"""A table as text. Names are escaped for each format."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import asdict

from sagnet_rp.experiments.reporting.table import Cell, Row, Table
from sagnet_rp.files.tables import csv_text

FORMAT = 1
MISSING = "missing"
LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
    "→": r"$\to$",
    "†": r"\dag{}",
    "\n": " ",
}


def grid_of(table: Table) -> tuple[list[str], list[list[str]], list[str]]:
    """The header, the rows and the notes, as plain text."""
    header = ["Method", *(name + "†" * (name in table.seen_in_tuning) for name in table.columns), "Mean", "n"]
    header += [f"vs {table.baseline}"] if table.baseline else []
    rows = [_texts(row, table) for row in table.rows]
    notes = ["Mean ± standard deviation over n seeds.", *table.notes]
    notes += ["The difference is paired by seed, with its 95% interval from two seeds on."] if table.baseline else []
    notes += ["† Seen in tuning."] if table.seen_in_tuning else []
    return header, rows, notes


def _texts(row: Row, table: Table) -> list[str]:
    n = max((cell.n or 0 for cell in row.cells.values() if cell), default=0)

    def text(cell: Cell | None) -> str:
        if cell is None:
            return "-" if row.published else MISSING
        spread = "" if cell.std is None else f" ± {100 * cell.std:.1f}"
        fewer = f" (n={cell.n})" if cell.n and cell.n < n else ""
        return f"{100 * cell.mean:.{2 if row.published else 1}f}{spread}{fewer}"

    texts = [row.label, *map(text, row.cells.values()), text(row.mean), str(n or "-")]
    if not table.baseline:
        return texts
    if (gap := row.difference) is None:
        return [*texts, "-"]
    ends = (
        ""
        if gap.interval is None
        else f" [{100 * (gap.mean - gap.interval):+.1f}, {100 * (gap.mean + gap.interval):+.1f}]"
    )
    return [*texts, f"{100 * gap.mean:+.1f}{ends}" + (f" (n={gap.n})" if gap.n != n else "")]


def markdown(tables: Sequence[Table]) -> str:
    def escape(text: str) -> str:
        return re.sub(r"([\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", text).replace("\n", " ")

    parts = []
    for table in tables:
        header, rows, notes = grid_of(table)
        lines = [f"| {' | '.join(map(escape, row))} |" for row in (header, *rows)]
        lines.insert(1, "|---|" + "--:|" * (len(header) - 1))
        parts += [escape(table.title), "\n".join(lines), escape(" ".join(notes))]
    return "\n\n".join(parts) + "\n"


def latex(tables: Sequence[Table]) -> str:
    def escape(text: str) -> str:
        return text.translate(str.maketrans(LATEX))

    lines = [r"% Needs \usepackage{booktabs}"]
    for table in tables:
        header, rows, notes = grid_of(table)
        first, *body = (" & ".join(map(escape, row)) + r" \\" for row in (header, *rows))
        lines += [r"\begin{table}", r"\centering", rf"\caption{{{escape(f'{table.title}. ' + ' '.join(notes))}}}"]
        lines += [rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}", r"\toprule", first, r"\midrule", *body]
        lines += [r"\bottomrule", r"\end{tabular}", r"\end{table}"]
    return "\n".join(lines) + "\n"


def csv(tables: Sequence[Table]) -> str:
    """A line a cell, in fractions; a missing cell has n = 0."""
    lines: list[list[object]] = []
    for table in tables:
        for row in table.rows:
            cells = [*row.cells.items(), ("mean", row.mean)]
            cells += [(f"mean minus {table.baseline}", row.difference)] if row.difference else []
            selection = "published" if row.published else table.selection
            for column, cell in cells:
                numbers = [cell.mean, cell.std, cell.interval, cell.n] if cell else [None, None, None, 0]
                checkpoint = None if row.published else table.protocol["selection.rule"]
                lines.append(
                    [table.title, row.label, column, *numbers, checkpoint, selection, column in table.seen_in_tuning]
                )
    return csv_text(
        ["table", "method", "column", "mean", "std", "interval", "n", "checkpoint", "selection", "seen_in_tuning"],
        lines,
    )


def as_tree(tables: Sequence[Table]) -> dict[str, object]:
    return {"format": FORMAT, "tables": [asdict(table) for table in tables]}


WRITERS: dict[str, Callable[[Sequence[Table]], str]] = {
    "markdown": markdown,
    "latex": latex,
    "csv": csv,
    "json": lambda tables: json.dumps(as_tree(tables), indent=2, ensure_ascii=False) + "\n",
}
