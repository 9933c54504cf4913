"""Turn run folders into a table: a column a held-out domain, over seeds. Each protocol gets a table of its own."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from sagnet_rp.cli.output import print_table
from sagnet_rp.cli.parsing import Parser, command_parser
from sagnet_rp.errors import UserError
from sagnet_rp.files.atomic import write_text

if TYPE_CHECKING:
    from sagnet_rp.experiments.reporting.table import Table

SUFFIXES = {".md": "markdown", ".tex": "latex", ".csv": "csv", ".json": "json"}


def add_table_flags(parser: Parser) -> None:
    parser.add_argument("--baseline", metavar="METHOD", help="Add each row's paired difference from this one.")
    parser.add_argument(
        "--published", nargs="?", const="pacs", metavar="CSV", help="Add published figures: SagNet's on PACS, or these."
    )


def print_tables(tables: Sequence["Table"]) -> None:
    from sagnet_rp.experiments.reporting.formats import grid_of

    for number, table in enumerate(tables):
        header, rows, notes = grid_of(table)
        print_table(header, rows, "\n" * bool(number) + table.title, notes)


def main(argv: Sequence[str]) -> None:
    parser = command_parser("report", __doc__)
    parser.add_argument("paths", type=Path, nargs="+", metavar="PATH", help="Folders that hold runs, at any depth.")
    add_table_flags(parser)
    parser.add_argument(
        "--selection",
        default="source_validation",
        choices=["source_validation", "leave_source_out", "oracle"],
        help="What chooses among a grid's settings. oracle looks at the target, and is labelled so.",
    )
    parser.add_argument("--metric", default="accuracy", choices=["accuracy", "balanced_accuracy", "macro_f1"])
    parser.add_argument("--seen-in-tuning", nargs="+", default=[], metavar="DOMAIN", help="Mark these columns.")
    parser.add_argument("--format", default="terminal", choices=["terminal", *SUFFIXES.values()], help="What to print.")
    parser.add_argument("--out", type=Path, nargs="+", default=[], help=f"Also write files: {', '.join(SUFFIXES)}.")
    parser.add_argument("--chart", type=Path, help="Also draw a chart: .png, .pdf or .svg.")
    args = parser.parse_args(argv)
    if unknown := [path for path in args.out if path.suffix.lower() not in SUFFIXES]:
        parser.error(f"--out {unknown[0]}: the name must end in one of {', '.join(SUFFIXES)}")
    if args.chart and args.chart.suffix.lower() not in (".png", ".pdf", ".svg"):
        parser.error(f"--chart {args.chart}: the name must end in .png, .pdf or .svg")

    from sagnet_rp.experiments.reporting.formats import WRITERS
    from sagnet_rp.experiments.reporting.published import Published
    from sagnet_rp.experiments.reporting.runs import find_runs
    from sagnet_rp.experiments.reporting.table import make_tables

    runs = find_runs(args.paths)
    if taken := {path.resolve() for path in args.out} & {run.path.resolve() for run in runs}:
        raise UserError(f"--out {taken.pop()} is a run's result: choose another name")
    tables = make_tables(runs, args.selection, args.metric, args.baseline)
    columns = dict.fromkeys(column for table in tables for column in table.columns)
    if unknown := [name for name in args.seen_in_tuning if name not in columns]:
        raise UserError(f"--seen-in-tuning: no column {unknown[0]!r}; choose from {', '.join(columns)}")
    for table in tables:
        table.seen_in_tuning = [name for name in table.columns if name in args.seen_in_tuning]
    if args.published:
        Published(args.published).add_to(tables)
    for path in args.out:
        write_text(path, WRITERS[SUFFIXES[path.suffix.lower()]](tables))
    if args.chart:
        from sagnet_rp.experiments.reporting.chart import draw_chart

        draw_chart(tables, args.chart)
    if args.json or args.format != "terminal":
        print(WRITERS["json" if args.json else args.format](tables), end="")
    else:
        print_tables(tables)
