"""Turn run folders into a table: a column a held-out domain, over seeds. Each protocol gets a table of its own."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rich.text import Text

from sagnet_rp.cli.output import print_table
from sagnet_rp.cli.parsing import Parser, command_parser
from sagnet_rp.errors import UserError

if TYPE_CHECKING:
    from sagnet_rp.experiments.report.formats import Table


def add_table_flags(parser: Parser) -> None:
    add = parser.add_argument
    add("--baseline", metavar="METHOD", help="Put this row first, and test the others' paired differences from it.")
    add("--published", nargs="?", const="pacs", metavar="CSV", help="Add figures of others: pacs, domainbed or a CSV.")


def print_tables(tables: Sequence["Table"]) -> None:
    """A long list of candidates comes first, so that the scores stay on the screen."""
    from sagnet_rp.experiments.report.sheets import Bold, sheets_of

    gap = ""
    for table in tables:
        for sheet in sorted(sheets_of(table, table.show_candidates), key=lambda sheet: sheet.kind != "candidates"):
            rows = [[Text(cell, "bold") if isinstance(cell, Bold) else cell for cell in row] for row in sheet.rows]
            print_table(sheet.header, rows, gap + sheet.title, sheet.notes)
            gap = "\n"


def _parser() -> Parser:
    parser = command_parser("report", __doc__)
    add = parser.add_argument
    add("paths", type=Path, nargs="+", metavar="PATH", help="Folders that hold runs, at any depth.")
    add_table_flags(parser)
    add(
        "--selection",
        default="source_validation",
        choices=["source_validation", "leave_source_out", "oracle"],
        help="What chooses among the candidates of a grid or a search. oracle looks at the target, and is labelled so.",
    )
    metrics = ["accuracy", "balanced_accuracy", "macro_f1", "worst_domain", "auc", "calibration_error"]
    add("--metric", default="accuracy", choices=metrics, help="The score in the cells.")
    add("--columns", nargs="+", default=[], metavar="SET", help="Add sets that `evaluate` has scored the runs on.")
    add("--targets", nargs="+", default=[], metavar="DOMAIN", help="Show only these held-out domains.")
    add("--seen-in-tuning", nargs="+", default=[], metavar="DOMAIN", help="Mark these columns.")
    add("--side-by-side", action="store_true", help="Let other backbones and recipes share a table, labelled.")
    add("--no-candidates", dest="candidates", action="store_false", help="Leave out the candidates' scores.")
    add("--names", action="extend", nargs="+", default=[], metavar="NAME=SHOWN", help="Rename methods and columns.")
    add("--latex-names", action="store_true", help="Take what --names gives as LaTeX.")
    add("--ablation", action="store_true", help="Show each point of a grid as a row of its own.")
    add("--caption", help="The LaTeX caption.")
    add("--label", help="The LaTeX label, as tab:pacs.")
    add("--format", default="terminal", choices=["terminal", "markdown", "latex", "csv", "json"], help="What to print.")
    add("--out", type=Path, nargs="+", default=[], help="Also write files: .md, .tex, .csv, .json.")
    add("--chart", type=Path, help="Also draw a chart: .png, .pdf or .svg.")
    return parser


def _names(pairs: Sequence[str]) -> dict[str, str]:
    names = {name: shown for name, _, shown in (pair.partition("=") for pair in pairs)}
    if not all(names.values()) or len(names) < len(pairs):
        raise UserError("--names: write each name once, as NAME=SHOWN")
    return names


def main(argv: Sequence[str]) -> None:
    options = vars(_parser().parse_args(argv))
    paths, as_json, kind = map(options.pop, ("paths", "json", "format"))
    options["names"] = _names(options["names"])

    from sagnet_rp.experiments.report import report
    from sagnet_rp.experiments.report.formats import WRITERS

    tables = report(*paths, **options).tables
    if as_json or kind != "terminal":
        print(WRITERS["json" if as_json else kind](tables), end="")
    else:
        print_tables(tables)
