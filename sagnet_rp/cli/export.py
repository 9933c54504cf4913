"""Write a run's plain backbone, with its class names and preprocessing, for timm and for ONNX runtimes."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from sagnet_rp.cli.output import print_json, print_lines
from sagnet_rp.cli.parsing import command_parser


def main(argv: Sequence[str]) -> None:
    parser = command_parser("export", __doc__)
    parser.add_argument("run", type=Path, help="A finished run folder.")
    parser.add_argument("--out", type=Path, help="The folder to write; by default RUN/export.")
    parser.add_argument("--format", nargs="+", default=[], choices=["safetensors", "onnx"], help="By default both.")
    parser.add_argument("--int8", action="store_true", help="Add a faster ONNX model, checked on the run's images.")
    parser.add_argument("--overwrite", action="store_true", help="Replace files that are there.")
    args = parser.parse_args(argv)

    from sagnet_rp.deploy.export import export

    exported = export(args.run, args.out, format=args.format, int8=args.int8, overwrite=args.overwrite)
    if args.json:
        print_json(asdict(exported))
    else:
        print_lines(*exported.files)
        if check := exported.int8:
            print_lines(
                f"int8 is {check.speed_up:.1f} times as fast, and changes {check.changed} of {check.images} labels."
            )
