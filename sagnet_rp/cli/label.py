"""Draw a site's next images at random, and write a page to label them on, which works offline."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from sagnet_rp.cli.output import print_json, print_lines
from sagnet_rp.cli.parsing import command_parser


def main(argv: Sequence[str]) -> None:
    parser = command_parser("label", __doc__)
    add = parser.add_argument
    add("run", type=Path, help="A finished run folder, which remembers the draw.")
    add("paths", type=Path, nargs="+", metavar="PATH", help="Images, folders of them, or a CSV of path and group.")
    add("--count", type=int, required=True, metavar="N", help="How many images to draw.")
    add("--to", choices=["audit", "teach"], default="audit", help="What the labels are for. Default: %(default)s.")
    add("--out", type=Path, required=True, metavar="DIR", help="The folder for label.html.")
    add("--site", help="The site's name. By default it is that of the images' folder.")
    add("--seed", type=int, default=0, help="Decides the site's random order, at its first draw.")
    args = parser.parse_args(argv)

    from sagnet_rp.deploy.label import label

    drawn = label(args.run, args.paths, count=args.count, out=args.out, to=args.to, site=args.site, seed=args.seed)
    if args.json:
        print_json(asdict(drawn))
        return
    if drawn.earlier:
        print_lines(f"These follow the {drawn.earlier} images that were drawn at {drawn.site} before.")
    print_lines(f"Open {drawn.page} in a browser, and label its {len(drawn.images)} images. It saves {drawn.csv_name}.")
