"""Fit a decoder for `stylize`. Run it again with the same --out to resume."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sagnet_rp.cli.output import print_json, print_lines
from sagnet_rp.cli.parsing import add_settings, command_parser, read_settings
from sagnet_rp.settings.decoder import DecoderSettings


def main(argv: Sequence[str]) -> None:
    parser = command_parser("train-decoder", __doc__)
    folders: dict[str, Any] = {"type": Path, "nargs": "+", "action": "extend", "required": True, "metavar": "DIR"}
    parser.add_argument("--content", **folders, help="Folders of content images, such as COCO.")
    parser.add_argument("--style", **folders, help="Folders of style images, such as WikiArt.")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="The run's folder.")
    parser.add_argument("--encoder", type=Path, metavar="FILE", help="VGG weights; by default the public ones.")
    parser.add_argument("--init", type=Path, metavar="FILE", help="A decoder to start from.")
    add_settings(parser, DecoderSettings)
    args = parser.parse_args(argv)
    settings = read_settings(args, DecoderSettings)

    from sagnet_rp.stylization.decoder_job import train_decoder

    result = train_decoder(settings, args.content, args.style, args.out, args.encoder, args.init)
    if args.json:
        print_json(result)
    else:
        print_lines(f"{result['decoder']}: {result['steps']} steps for {result['method']}")
