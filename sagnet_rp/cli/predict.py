"""Label images with a run's model. Files that look like images and were not read are named, with exit status 2."""

import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from sagnet_rp.cli.output import percent, print_json, print_table
from sagnet_rp.cli.parsing import Parser, command_parser
from sagnet_rp.files.progress import notice
from sagnet_rp.files.writing import csv_lines

if TYPE_CHECKING:
    from sagnet_rp.deploy.predict import Labelling, Prediction

RUNNERS_UP = 2


def _parser() -> Parser:
    parser = command_parser("predict", __doc__)
    add = parser.add_argument
    add("run", type=Path, help="A finished run folder.")
    add("paths", type=Path, nargs="+", metavar="PATH", help="Images, folders of them, or a CSV of path and group.")
    add("--csv", nargs="?", const="-", metavar="FILE", help="Every class's probability as CSV: to FILE, or printed.")
    add("--max-error", type=float, metavar="SHARE", help="Abstain so that at most this share of the rest is wrong.")
    add("--max-miss", type=float, metavar="SHARE", help="Miss at most this share of `certify --must-find`'s class.")
    add("--min-confidence", type=float, metavar="SHARE", help="Abstain below this. It promises nothing.")
    add("--by-group", action="store_true", help="Give one label to each group, such as a patient.")
    add("--site", help="Whose certificate applies, where the run has several.")
    add("--trust", action="store_true", help="Calibrate a run that is not yet, even if that takes a download.")
    add("--device", default="auto", help="auto, cpu, cuda or cuda:N.")
    return parser


def main(argv: Sequence[str]) -> int:
    parser = _parser()
    args = parser.parse_args(argv)
    if args.csv == "-" and args.json:
        parser.error("--json and --csv cannot both print: give --csv a file")
    file = None if args.csv == "-" else args.csv

    from sagnet_rp.deploy.predict import Labeller
    from sagnet_rp.deploy.promising import Limits

    limits = Limits(args.max_error, args.max_miss, args.min_confidence)
    labeller = Labeller(args.run, args.paths, limits, args.by_group, args.site, args.trust, file, args.device)
    found = labeller.found
    if args.json or not args.csv:
        found.predictions = list(labeller)
    if file:
        labeller.write(found.predictions if args.json else labeller)
        notice(f"Wrote the predictions to {file}")

    if args.json:
        print_json(asdict(found))
    elif args.csv == "-":
        for line in csv_lines(found.header, (prediction.row() for prediction in labeller)):
            sys.stdout.write(line)
            sys.stdout.flush()
    elif not file:
        header = ["Group" if args.by_group else "Image", "Label", "%", "Next", "Calibrated %", "Note"]
        print_table(header, [_row(prediction, args.by_group) for prediction in found.predictions])
    for line in [*_summary(found), *(f"error: {error}" for error in found.errors)]:
        notice(line)
    return 2 if found.errors else 0


def _row(one: "Prediction", by_group: bool) -> list[str]:
    others = sorted((name for name in one.probabilities if name != one.label), key=one.probabilities.__getitem__)
    runners_up = ", ".join(f"{name} {percent(one.probabilities[name])}" for name in others[::-1][:RUNNERS_UP])
    note = ", ".join(filter(None, [one.unfamiliar, "abstained" if one.abstained else None]))
    name = one.group if by_group and one.group else one.path
    return [name, one.label, percent(one.probability), runners_up, percent(one.confidence), note]


def _summary(found: "Labelling") -> list[str]:
    lines = []
    if found.unfamiliar:
        kinds = ", ".join(f"{count} {kind}" for kind, count in found.unfamiliar.items())
        lines.append(f"Unlike the images that the model knows: {kinds}.")
    if found.site and found.shift is not None:
        lines.append(f"The shift from the images audited at {found.site} is {found.shift:.3f}, where 0 is none.")
    if found.coverage is not None:
        promise = found.promise or "That threshold promises no error rate."
        lines.append(f"Accepted {percent(found.coverage)}% of the labels. {promise}")
    return [*lines, found.outlook]
