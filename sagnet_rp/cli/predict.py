"""Label images with a run's model. Unreadable files are named at the end, with exit status 2."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from sagnet_rp.cli.output import percent, print_json, print_table
from sagnet_rp.cli.parsing import command_parser
from sagnet_rp.files.progress import notice
from sagnet_rp.files.writing import csv_text

if TYPE_CHECKING:
    from sagnet_rp.deploy.predict import Labelling, Prediction

RUNNERS_UP = 2


def main(argv: Sequence[str]) -> int:
    parser = command_parser("predict", __doc__)
    parser.add_argument("run", type=Path, help="A finished run folder.")
    parser.add_argument("paths", type=Path, nargs="+", metavar="PATH", help="Images, or folders of them.")
    parser.add_argument(
        "--csv", nargs="?", const="-", metavar="FILE", help="Every class's probability as CSV: to FILE, or printed."
    )
    parser.add_argument("--trust", action="store_true", help="Add confidence, unfamiliar and abstained to the CSV.")
    parser.add_argument(
        "--max-error",
        type=float,
        metavar="SHARE",
        help="Abstain so that at most this share of labels, such as 0.05, is wrong. It needs a certificate.",
    )
    parser.add_argument(
        "--min-confidence", type=float, metavar="SHARE", help="Abstain below this. It promises nothing."
    )
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N.")
    args = parser.parse_args(argv)
    if args.csv == "-" and args.json:
        parser.error("--json and --csv cannot both print: give --csv a file")
    file = None if args.csv == "-" else args.csv

    from sagnet_rp.deploy.predict import predict

    limits = {"max_error": args.max_error, "min_confidence": args.min_confidence}
    found = predict(args.run, args.paths, **limits, trust=args.trust, csv=file, device=args.device)
    if file:
        notice(f"Wrote {len(found.predictions)} predictions to {file}")
    if args.json:
        print_json(asdict(found))
    elif args.csv == "-":
        print(csv_text(*found.table(args.trust or any(limits.values()))), end="")
    elif not file:
        print_table(["Image", "Label", "%", "Next", "Calibrated %", "Note"], map(_row, found.predictions))
    for line in [*_summary(found), *(f"error: {error}" for error in found.errors)]:
        notice(line)
    return 2 if found.errors else 0


def _row(one: "Prediction") -> list[str]:
    ranked = sorted(one.probabilities.items(), key=lambda pair: -pair[1])
    others = ", ".join(f"{name} {percent(share)}" for name, share in ranked[1 : 1 + RUNNERS_UP])
    note = ", ".join(filter(None, [one.unfamiliar, "abstained" if one.abstained else None]))
    return [one.path, one.label, percent(one.probability), others, percent(one.confidence), note]


def _summary(found: "Labelling") -> list[str]:
    lines, images = [], len(found.predictions)
    if odd := Counter(one.unfamiliar for one in found.predictions if one.unfamiliar):
        kinds = ", ".join(f"{count} {kind}" for kind, count in odd.most_common())
        lines.append(f"Unlike the training images: {odd.total()} of {images} ({kinds}).")
    if found.coverage is not None:
        promise = f"By the certificate for {found.site}, at most {percent(found.max_error)}% of those are wrong"
        promise = promise if found.max_error else "That threshold promises no error rate"
        lines.append(f"Accepted {percent(found.coverage)}% of the labels. {promise}.")
    return [*lines, found.outlook]
