"""Label pictures with a run's model. Unreadable files are named at the end, with exit status 2."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from sagnet_rp.cli.output import percent, print_json, print_table
from sagnet_rp.cli.parsing import command_parser
from sagnet_rp.files.progress import notice
from sagnet_rp.files.tables import csv_text, write_csv

RUNNERS_UP = 2


def main(argv: Sequence[str]) -> int:
    parser = command_parser("predict", __doc__)
    parser.add_argument("run", type=Path, help="A finished run folder.")
    parser.add_argument("paths", type=Path, nargs="+", metavar="PATH", help="Pictures, or folders of them.")
    parser.add_argument(
        "--csv", nargs="?", const="-", metavar="FILE", help="Every class's probability as CSV: to FILE, or printed."
    )
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N.")
    args = parser.parse_args(argv)
    if args.csv == "-" and args.json:
        parser.error("--json and --csv cannot both print: give --csv a file")
    if args.csv not in (None, "-") and not args.csv.lower().endswith(".csv"):
        parser.error(f"--csv {args.csv}: the file's name must end in .csv")

    from sagnet_rp.deploy.predict import predict

    found = predict(args.run, args.paths, args.device)
    header = ["path", "label", "probability", *(f"p({name})" for name in found.classes)]
    rows = ([one.path, one.label, one.probability, *one.probabilities.values()] for one in found.predictions)
    if args.csv == "-":
        print(csv_text(header, rows), end="")
    elif args.csv:
        write_csv(Path(args.csv), header, rows)
        notice(f"Wrote {len(found.predictions)} predictions to {args.csv}")
    if args.json:
        print_json(asdict(found))
    elif not args.csv:
        shown = [[one.path, one.label, percent(one.probability), _next(one.probabilities)] for one in found.predictions]
        print_table(["Picture", "Label", "%", "Next"], shown)
    for error in found.errors:
        notice(f"error: {error}")
    return 2 if found.errors else 0


def _next(probabilities: dict[str, float]) -> str:
    ranked = sorted(probabilities.items(), key=lambda pair: -pair[1])
    return ", ".join(f"{name} {percent(share)}" for name, share in ranked[1 : 1 + RUNNERS_UP])
