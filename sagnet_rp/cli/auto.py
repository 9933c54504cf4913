"""Choose a model for your data, say how it will do at a new site, and train it.

Configs given with -c, and setting flags, apply to every candidate.
"""

from collections.abc import Sequence
from pathlib import Path

from sagnet_rp.cli.output import percent, print_json, print_lines, print_table
from sagnet_rp.cli.parsing import add_settings, command_parser, overrides
from sagnet_rp.files.progress import notice
from sagnet_rp.settings.train import CANDIDATES, MINUTES, SweepMarks, TrainSettings


def main(argv: Sequence[str]) -> None:
    parser = command_parser("auto", __doc__)
    add = parser.add_argument
    add("root", metavar="DIR", type=Path, help="A folder of <domain>/<class>/ images, or a CSV.")
    add("--out", type=Path, required=True, metavar="RUN", help="The folder of the winner's run.")
    add(
        "--minutes",
        type=float,
        default=MINUTES,
        help=f"The time to plan for. More lets fine-tuning take more steps and pixels. Default: {MINUTES}.",
    )
    add("--candidates", nargs="+", default=CANDIDATES, metavar="CONFIG", help=f"Default: {' '.join(CANDIDATES)}.")
    add("--new-site", type=Path, metavar="DIR", help="Its images. Compare models after adapting, and adapt the winner.")
    add("--max-latency", type=float, metavar="MS", help="Leave out models that need more milliseconds an image.")
    marks = [f"sweep.{name}" for name in SweepMarks.model_fields]
    add_settings(parser, TrainSettings, without=["out", "method", "data.root", "data.name", *marks])
    args = parser.parse_args(argv)

    from sagnet_rp.experiments.auto import auto

    options = {"out": args.out, "minutes": args.minutes, "candidates": args.candidates}
    options |= {"new_site": args.new_site, "max_latency": args.max_latency}
    result = auto(args.root, *args.config, **options, **overrides(args))
    if args.json:
        print_json(result.model_dump())
    else:
        rows: list[list[object]] = []
        for one in result.candidates:
            backbone = one.backbone + (" (web-trained)" if one.web_trained else "")
            effort = [one.size or "-", one.steps or "-", one.latency or "-"]
            rows.append([one.name, backbone, one.tuning, *effort, percent(one.score)])
        skipped = [f"{one.name} was left out: {one.skipped}." for one in result.candidates if one.skipped]
        header = [
            "Candidate",
            "Backbone",
            "Tuning",
            "Pixels",
            "Steps",
            "ms",
            f"Left-out {result.metric.replace('_', ' ')} %",
        ]
        print_table(header, rows, notes=[*skipped, ""])
        if estimate := result.estimate:
            rows = [[name, estimate.chosen[name], percent(right)] for name, right in estimate.by_domain.items()]
            print_table(["Treated as new", "Chosen without it", "Accuracy %"], rows, notes=[""])
        print_lines(result)
    for warning in result.warnings:
        notice(f"warning: {warning}.")
