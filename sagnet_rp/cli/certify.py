"""Measure a run on labels of a random sample from one site, and keep what can be promised there in the run."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from sagnet_rp.cli.output import percent, print_json, print_lines, print_table
from sagnet_rp.cli.parsing import command_parser


def main(argv: Sequence[str]) -> None:
    parser = command_parser("certify", __doc__)
    parser.add_argument("runs", nargs="+", metavar="RUN", help="Finished runs. Later ones are compared with the first.")
    parser.add_argument("--labels", type=Path, required=True, metavar="FILE", help="A CSV, or a folder of classes.")
    parser.add_argument("--site", help="The site's name; by default that of the images' folder.")
    parser.add_argument("--confidence", type=float, default=0.9, help="Of each promise. Default: %(default)s.")
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N.")
    args = parser.parse_args(argv)

    from sagnet_rp.deploy.certify import certify

    found = certify(*args.runs, labels=args.labels, site=args.site, confidence=args.confidence, device=args.device)
    if args.json:
        certificates = {run: one.model_dump() for run, one in found.certificates.items()}
        print_json({"certificates": certificates, "comparisons": [*map(asdict, found.comparisons)]})
        return
    for run, one in found.certificates.items():
        rows = [
            [name, f"{share.right}/{share.images}", percent(share.accuracy), " to ".join(map(percent, share.interval))]
            for name, share in (one.by_class | {"= all": one.overall}).items()
        ]
        notes = [f"{one.cannot_tell} images that could not be told count as wrong."] if one.cannot_tell else []
        notes += [f"{one.dependent} images are left out, as another of their group counts."] if one.dependent else []
        unmet = [promise for promise in one.promises if not promise.min_confidence]
        notes += [f"{one.why_not(promise)}." for promise in unmet[-1:]]  # nor, then, any stricter rate
        notes += [
            f"--max-error {promise.max_error:g} accepts about {promise.coverage:.0%} of the images."
            for promise in one.promises
            if promise.min_confidence
        ]
        print_table(["Class", "Right", "Accuracy %", "Interval"], rows, f"{run}: {one}", [*notes, ""])
    for lead in found.comparisons:
        low, high = (f"{100 * end:+.1f}" for end in lead.interval)
        print_lines(f"{lead.run} minus {args.runs[0]}: {100 * lead.difference:+.1f} points ({low} to {high}).")
