"""Transfer a style to images. Run a folder job again to resume it."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from sagnet_rp.cli.main import keep_freed_memory
from sagnet_rp.cli.output import print_json, print_lines
from sagnet_rp.cli.parsing import Parser, add_settings, command_parser, read_settings
from sagnet_rp.settings.style import StylizeSettings


def stylize_parser(name: str, description: str | None, out_help: str) -> Parser:
    """The flags that `stylize` and `style-grid` share."""
    parser = command_parser(name, description)
    for role in ("content", "style"):
        parser.add_argument(
            f"--{role}", type=Path, nargs="+", action="extend", required=True, metavar="PATH", help="Files or folders."
        )
    parser.add_argument("--out", type=Path, required=True, metavar="PATH", help=out_help)
    return parser


def main(argv: Sequence[str]) -> int:
    parser = stylize_parser("stylize", __doc__, out_help="An image's name, or a folder.")
    parser.add_argument("--random_style", action="store_true", help="Give each content one of the styles, not all.")
    parser.add_argument("--overwrite", action="store_true", help="Make a folder's images anew. Inputs stay safe.")
    add_settings(parser, StylizeSettings, without={"rp_may_yield"})
    args = parser.parse_args(argv)
    settings = read_settings(args, StylizeSettings)

    from sagnet_rp.stylization.stylizer import Stylizer

    if settings.steps:
        keep_freed_memory()
    report = Stylizer(settings).run(args.content, args.style, args.out, args.random_style, args.overwrite)
    if args.json:
        print_json(asdict(report))
    else:
        counts = f"{report.written} written, {report.skipped} already done, {len(report.failed)} bad files"
        print_lines(f"{report.out}: {counts}")
    return 1 if report.failed else 0
