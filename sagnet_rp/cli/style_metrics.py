"""Score stylized images: content and style distances in VGG features, and on request LPIPS, FID and ArtFID."""

from collections.abc import Sequence
from pathlib import Path

from sagnet_rp.cli.output import print_json, print_table
from sagnet_rp.cli.parsing import add_settings, command_parser, read_settings
from sagnet_rp.settings.style import StyleMetricSettings


def main(argv: Sequence[str]) -> None:
    parser = command_parser("style-metrics", __doc__)
    parser.add_argument("stylized", type=Path, help="A folder that `stylize` made, or any folder or image.")
    for role in ("content", "style"):
        parser.add_argument(f"--{role}", type=Path, metavar="PATH", help=f"The {role}s, where there is no manifest.")
    add_settings(parser, StyleMetricSettings)
    args = parser.parse_args(argv)
    settings = read_settings(args, StyleMetricSettings)

    from sagnet_rp.stylization.manifest import find_triples
    from sagnet_rp.stylization.metrics import Scorer

    triples = find_triples(args.stylized, args.content, args.style)
    result = Scorer(settings).score(triples)
    if args.json:
        print_json(result)
        return
    print_table(
        ["score", "value"],
        [(name, f"{value:.4f}") for name, value in result["scores"].items()],
        title=f"{result['count']} images; lower is closer",
        notes=[f"{name}: {file['file']} (SHA-256 {file['sha256'][:12]})" for name, file in result["networks"].items()],
    )
