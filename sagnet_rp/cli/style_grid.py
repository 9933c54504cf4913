"""Compare settings of random projection in one image. Images are resized to 288 px unless --size is given."""

from collections.abc import Sequence

from sagnet_rp.cli.output import print_json, print_table
from sagnet_rp.cli.parsing import add_settings, read_settings
from sagnet_rp.cli.stylize import stylize_parser
from sagnet_rp.settings.style import COMPARISONS, StylizeSettings


def main(argv: Sequence[str]) -> None:
    parser = stylize_parser("style-grid", __doc__, out_help="The image to write.")
    choices = "; ".join(f"{name}: {meaning}" for name, meaning in COMPARISONS.items())
    parser.add_argument("--compare", choices=COMPARISONS, default="rp", help=f"{choices}. Default: rp.")
    add_settings(parser, StylizeSettings, without={"rp_may_yield", "style_weights"})
    args = parser.parse_args(argv)
    settings = read_settings(args, StylizeSettings)

    from sagnet_rp.stylization.grid import style_grid

    result = style_grid(settings, args.compare, args.content, args.style, args.out)
    if args.json:
        print_json(result)
    else:
        rows = [(path, "-" if value is None else f"{value:.1f}") for path, value in result["kurtosis"].items()]
        print_table(["input", "kurtosis"], rows, notes=[f"wrote {result['out']}"])
