"""Train configs x held-out domains x seeds, and print the table. The same command goes on where it stopped.

Each config is a method; overlays such as cpu, and setting flags, apply to all.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sagnet_rp.cli.output import print_json, print_table
from sagnet_rp.cli.parsing import Parser, add_settings, command_parser, flag_value, overrides
from sagnet_rp.cli.report import add_table_flags, print_tables
from sagnet_rp.errors import UserError
from sagnet_rp.files.progress import notice
from sagnet_rp.settings.loading import parse_yaml
from sagnet_rp.settings.plugins import typed
from sagnet_rp.settings.train import SWEPT, TrainSettings


def _parser() -> Parser:
    parser = command_parser("sweep", __doc__)
    add = parser.add_argument
    add("--out", type=Path, required=True, help="The folder of the runs.")
    add("--seeds", "--seed", type=int, nargs="+", default=[0, 1, 2], metavar="N", help="Default: 0 1 2.")
    add("--targets", "--data.target", nargs="+", default=[], metavar="DOMAIN", help="Hold out only these, in turn.")
    add("--domains", nargs="+", default=[], metavar="DOMAIN", help="Use only these domains, and the targets.")
    add("--grid", action="extend", nargs="+", default=[], metavar="SETTING=A,B", help="Try each combination.")
    add("--single-source", action="store_true", help="Train on each domain alone, and score all others.")
    add("--leave-source-out", action="store_true", help="Choose a grid's settings by holding out each source too.")
    add("--dry-run", action="store_true", help="List the jobs, and run none.")
    add("--jobs-per-device", type=int, default=1, metavar="N", help="Jobs at a time on each GPU, or on the CPU.")
    add("--submitit", choices=["slurm", "local"], help="Submit the jobs as one array.")
    add("--submit-option", action="extend", nargs="+", default=[], metavar="KEY=VALUE", help="As slurm_partition=gpu.")
    add_table_flags(parser)
    add_settings(parser, TrainSettings, without=(*SWEPT, "out"))
    return parser


def _lists(pairs: Sequence[str], flag: str) -> dict[str, list[Any]]:
    found = {}
    for pair in pairs:
        name, _, values = pair.partition("=")
        if not values.strip() or name in found:
            raise UserError(f"{flag} {pair}: write each name once, as NAME=VALUE,VALUE")
        found[name] = parse_yaml(f"[{values}]", f"{flag} {pair}")
    return found


def _submit_options(args: argparse.Namespace) -> dict[str, Any]:
    if args.submit_option and not args.submitit:
        raise UserError("--submit-option needs --submitit")
    pairs = (pair.partition("=") for pair in args.submit_option)
    return {name: typed(flag_value(value)) for name, _, value in pairs}


def main(argv: Sequence[str]) -> int:
    parser = _parser()
    args = parser.parse_args(argv)
    if args.jobs_per_device < 1:
        parser.error("--jobs-per-device must be at least 1")
    grid, options = _lists(args.grid, "--grid"), _submit_options(args)

    from sagnet_rp.experiments.jobs import Sweep, list_jobs
    from sagnet_rp.experiments.reporting.formats import as_tree
    from sagnet_rp.experiments.reporting.published import Published
    from sagnet_rp.experiments.reporting.runs import find_runs
    from sagnet_rp.experiments.reporting.table import make_tables
    from sagnet_rp.experiments.runners import pending, run_here, run_jobs, run_submitted

    modes = args.single_source, args.leave_source_out
    jobs = list_jobs(
        Sweep(args.config, args.out, overrides(args), args.seeds, args.domains, args.targets, grid, *modes)
    )
    methods = dict.fromkeys(job.settings.method for job in jobs)
    if args.baseline not in (None, *methods):
        raise UserError(f"--baseline: no method {args.baseline!r}; choose from {', '.join(methods)}")
    published = Published(args.published) if args.published else None
    if published and not args.single_source:
        published.require_fit(sorted(job.settings.data.sources + job.settings.data.target) for job in jobs)
    todo = pending(jobs)
    listed = [
        {"job": job.name, "sources": job.settings.data.sources, "targets": job.settings.data.target, "state": job.state}
        for job in jobs
    ]
    if args.dry_run:
        notes = [*(job.problem for job in jobs if job.problem), f"{len(jobs)} jobs, {len(todo)} to run."]
        rows = [[job.name, job.state] for job in jobs]
        print_json({"jobs": listed}) if args.json else print_table(["Job", "State"], rows, notes=notes)
        return 0

    notice(f"{len(jobs)} jobs, {len(todo)} to run. Each writes its progress to log.txt in its folder.")
    if args.submitit:
        failures = run_jobs(jobs, run_submitted(todo, args.out, args.submitit, options))
    else:
        failures = run_jobs(jobs, run_here(todo, args.jobs_per_device))
    for name, error in failures.items():
        notice(f"FAILED {name}: {error}")
    runs = find_runs([job.folder for job in jobs if job.name not in failures])
    scored = any(not run.parsed.sweep.tuning_for for run in runs)
    baseline = args.baseline if args.baseline in {run.result.method for run in runs} else None
    rule: Any = "leave_source_out" if args.leave_source_out else "source_validation"
    tables = make_tables(runs, rule, baseline=baseline) if scored else []
    if published and tables:
        published.add_to(tables)
    if args.json:
        print_json({"jobs": len(jobs), "ran": len(todo), "failures": failures} | as_tree(tables))
    else:
        print_tables(tables)
    return int(bool(failures))
