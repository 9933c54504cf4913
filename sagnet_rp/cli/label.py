"""Draw images of a site at random, and write a page to label them on, which works offline."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from sagnet_rp.cli.output import print_json, print_lines
from sagnet_rp.cli.parsing import command_parser


def main(argv: Sequence[str]) -> None:
    parser = command_parser("label", __doc__)
    parser.add_argument("run", type=Path, help="A finished run folder.")
    parser.add_argument("paths", type=Path, nargs="+", metavar="PATH", help="Images, or folders of them.")
    parser.add_argument("--count", type=int, required=True, metavar="N", help="How many images to draw.")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="The folder for label.html.")
    parser.add_argument("--seed", type=int, default=0, help="Another number gives another draw.")
    args = parser.parse_args(argv)

    from sagnet_rp.deploy.label import label

    drawn = label(args.run, args.paths, count=args.count, out=args.out, seed=args.seed)
    if args.json:
        print_json(asdict(drawn))
    else:
        print_lines(
            f"Open {drawn.page} in a browser, and label its {len(drawn.images)} images. It saves {drawn.csv_name}."
        )
