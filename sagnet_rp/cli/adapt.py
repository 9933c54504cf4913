"""Fit a run's model to images of a new site, with or without labels. The result is a run like any other."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from sagnet_rp.cli.output import percent, print_json, print_table
from sagnet_rp.cli.parsing import command_parser
from sagnet_rp.cli.site_flags import add_site_flags, site_options
from sagnet_rp.errors import first_few
from sagnet_rp.files.progress import notice


def main(argv: Sequence[str]) -> None:
    parser = command_parser("adapt", __doc__)
    parser.add_argument("run", type=Path, help="A finished run folder.")
    parser.add_argument("paths", type=Path, nargs="*", metavar="PATH", help="Images, folders of them, or a CSV.")
    add_site_flags(parser, "Labels to teach with. Those that the run was given at this site before still count.")
    parser.add_argument("--out", type=Path, required=True, metavar="RUN2", help="The new run folder.")
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N.")
    args = parser.parse_args(argv)

    from sagnet_rp.deploy.adapt import adapt

    done = adapt(args.run, args.paths, out=args.out, **site_options(args), device=args.device)
    if done.left_out:
        notice(f"Left out {len(done.left_out)}: {first_few(done.left_out)}")
    if args.json:
        print_json(asdict(done))
        return
    rows = [[name, count, done.labels_after[name]] for name, count in done.labels_before.items()]
    notes = [*done.steps, f"{done.changed} of {done.pictures} labels changed."]
    notes += [f"Accuracy on {name}, now seen: {percent(share)}%." for name, share in done.target_accuracy.items()]
    print_table(["Images labelled", "Before", "After"], rows, notes=[*notes, f"The adapted run: {done.out}"])
