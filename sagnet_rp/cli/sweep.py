"""Train methods x held-out domains x seeds, and print the table. The same command goes on where it stopped.

Each name after --methods replaces the recipe's method. Two recipes, or two names for one slot, are separate rows too.
"""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sagnet_rp.cli.output import print_json, print_table
from sagnet_rp.cli.parsing import SETTING, Parser, add_settings, command_parser, flag_value, overrides
from sagnet_rp.cli.report import add_table_flags, print_tables
from sagnet_rp.errors import UserError
from sagnet_rp.settings.plugins import typed
from sagnet_rp.settings.train import SWEPT, SweepMarks, TrainSettings
from sagnet_rp.settings.yaml_text import parse_yaml

if TYPE_CHECKING:
    from sagnet_rp.experiments.sweep import SweepResult

LISTED = 200  # the jobs that a dry run prints; --json has them all


def _parser() -> Parser:
    parser = command_parser("sweep", __doc__)
    add = parser.add_argument

    def add_list(*flags: str, **options: Any) -> None:
        add(*flags, action="extend", nargs="+", default=[], **options)

    add("--out", type=Path, required=True, help="The folder of the runs.")
    add_list("--methods", metavar="NAME", help="As erm sagnet vrex sagnet+swad erm+tent mine.yaml.")
    add_list("--datasets", metavar="NAME|DIR|NAME=DIR", help="Repeat the sweep on each, and add a table across them.")
    add("--seeds", "--seed", type=int, nargs="+", default=[0, 1, 2], metavar="N", help="Default: 0 1 2.")
    add_list("--targets", "--data.target", metavar="DOMAIN", help="Hold out only these, in turn.")
    add_list("--domains", metavar="DOMAIN", help="Use only these domains, and the targets.")
    add_list("--grid", metavar="[METHOD:]SETTING=A,B", help="Try each combination.")
    add("--search", type=int, metavar="DRAWS", help="Random search over the ranges. Draw 0 is the defaults.")
    add_list(
        "--range",
        dest="ranges",
        metavar="[METHOD:]SETTING=RANGE",
        help="Search this too: log:LOW:HIGH or uniform:LOW:HIGH, either with :int; A,B,C; or none.",
    )
    add("--search-once", action="store_true", help="Search on the first seed, and reuse the winners on the others.")
    add("--single-source", action="store_true", help="Train on each domain alone, and score all others.")
    add("--leave-source-out", action="store_true", help="Choose among candidates by holding out each source too.")
    add(
        "--keep",
        default="all",
        choices=["all", "selected", "winners", "none"],
        help="The checkpoints that stay: all, each run's selected one, only those of the table's runs, or none.",
    )
    add("--dry-run", action="store_true", help="Say what would run, and run nothing.")
    add("--jobs-per-device", type=int, default=1, metavar="N", help="Jobs at a time on each GPU, or on the CPU.")
    add("--submitit", choices=["slurm", "local"], help="Submit the jobs as arrays.")
    add_list("--submit-option", dest="submit_options", metavar="KEY=VALUE", help="As slurm_partition=gpu.")
    add_table_flags(parser)
    add_settings(parser, TrainSettings, without=(*SWEPT, *(f"sweep.{name}" for name in SweepMarks.model_fields), "out"))
    return parser


def _pairs(pairs: Sequence[str], flag: str, read: Callable[[str, str], Any]) -> dict[str, Any]:
    found = {}
    for pair in pairs:
        name, _, text = pair.partition("=")
        if not text.strip() or name in found:
            raise UserError(f"{flag} {pair}: write each name once, as NAME=VALUE")
        found[name] = read(text, f"{flag} {pair}")
    return found


def _values(text: str, source: str) -> Any:
    return parse_yaml(f"[{text}]", source)


def _options(args: argparse.Namespace) -> dict[str, Any]:
    options = {name: value for name, value in vars(args).items() if not name.startswith(SETTING)}
    del options["config"], options["json"]
    return options | {
        "grid": _pairs(args.grid, "--grid", _values),
        "ranges": _pairs(args.ranges, "--range", lambda text, source: _values(text, source) if "," in text else text),
        "submit_options": _pairs(args.submit_options, "--submit-option", lambda text, _: typed(flag_value(text))),
    }


def _print_plan(result: "SweepResult", as_json: bool) -> None:
    if as_json:
        listed = [
            {"job": job.name, "method": job.settings.method, "seed": job.settings.seed, "state": job.state}
            | {"sources": job.settings.data.sources, "targets": job.settings.data.target}
            | {"draw": job.point.draw, "settings": typed(job.point.changes)}
            for job in result.jobs
        ]
        return print_json({"methods": result.methods, "jobs": listed})
    rest = [f"... and {len(result.jobs) - LISTED} more, which --json lists."] if len(result.jobs) > LISTED else []
    notes = [*rest, *(job.problem for job in result.jobs if job.problem), *result.methods, result.count]
    print_table(["Job", "State"], [[job.name, job.state] for job in result.jobs[:LISTED]], notes=notes)


def main(argv: Sequence[str]) -> int:
    args = _parser().parse_args(argv)
    options = _options(args)

    from sagnet_rp.experiments.report.formats import as_tree
    from sagnet_rp.experiments.sweep import sweep

    result = sweep(*args.config, **options, **overrides(args))
    if args.dry_run:
        _print_plan(result, args.json)
    elif args.json:
        print_json({"jobs": len(result.jobs), "ran": result.ran, "failures": result.failures} | as_tree(result.tables))
    else:
        print_tables(result.tables)
    return int(bool(result.failures))
