"""List the shipped names that -c takes, or show the settings that a combination of them resolves to."""

from collections.abc import Sequence

import yaml

from sagnet_rp.cli.output import print_json, print_lines
from sagnet_rp.cli.parsing import command_parser
from sagnet_rp.runs.config import run_settings
from sagnet_rp.settings.loading import FOLDERS, shipped_configs


def main(argv: Sequence[str]) -> None:
    parser = command_parser("configs", __doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="Shipped names or YAML files, as -c takes them.")
    args = parser.parse_args(argv)
    if args.names:
        tree = run_settings(args.names).tree()
        if args.json:
            print_json(tree)
        else:
            print_lines(yaml.safe_dump(tree, sort_keys=False, allow_unicode=True))
        return
    shipped = {kind: shipped_configs(folder) for folder, kind in FOLDERS.items()}
    if args.json:
        print_json({kind: list(names) for kind, names in shipped.items()})
        return
    for kind, names in shipped.items():
        first_lines = {name: path.read_text("utf-8").partition("\n")[0] for name, path in names.items()}
        print_lines(f"{kind}:", *(f"  {name:<27} {line.lstrip('# ')}" for name, line in first_lines.items()), "")
    print_lines(
        "A run takes one name for each of the first five, in any order, and any add-ons. A recipe names several."
    )
