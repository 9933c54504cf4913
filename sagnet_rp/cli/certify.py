"""Measure a run on all the labels of one site, and keep what can be promised there in the run."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from sagnet_rp.cli.output import print_json, print_lines, print_table
from sagnet_rp.cli.parsing import command_parser
from sagnet_rp.cli.site_flags import add_site_flags, site_options


def main(argv: Sequence[str]) -> None:
    parser = command_parser("certify", __doc__)
    add = parser.add_argument
    add("runs", nargs="+", metavar="RUN", help="Finished runs. Later ones are compared with the first.")
    add_site_flags(parser, "New labels, which join those that the runs remember of the site.")
    add("--images", type=Path, nargs="+", metavar="PATH", help="The site's folder or CSV, if the images have moved.")
    add("--random", action="store_true", help="State that these labels are of a random sample that you drew yourself.")
    add("--must-find", metavar="CLASS", help="Also bound the misses of this class, for `predict --max-miss`.")
    add("--confidence", type=float, default=0.9, help="Of each promise. Default: %(default)s.")
    add("--device", default="auto", help="auto, cpu, cuda or cuda:N.")
    args = parser.parse_args(argv)
    options = {name: getattr(args, name) for name in ("images", "random", "must_find", "confidence", "device")}
    options |= site_options(args)

    from sagnet_rp.deploy.certify import certify
    from sagnet_rp.sites.wording import NOT_RANDOM, class_table, notes_on, promises_in_words

    found = certify(*args.runs, **options)
    if args.json:
        certificates = {run: one.model_dump() for run, one in found.certificates.items()}
        print_json({"certificates": certificates, "comparisons": [*map(asdict, found.comparisons)]})
        return
    for run, certificate in found.certificates.items():
        notes = [*notes_on(certificate), *promises_in_words(certificate)]
        notes += [] if certificate.overall else [f"{NOT_RANDOM}."]
        print_table(*class_table(certificate), f"{run}: {certificate}", [*notes, ""])
    for lead in found.comparisons:
        low, high = (f"{100 * end:+.1f}" for end in lead.interval)
        print_lines(f"{lead.run} minus {args.runs[0]}: {100 * lead.difference:+.1f} points ({low} to {high}).")
