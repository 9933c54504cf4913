"""usage: sagnet-rp data check DIR | download NAME  [--help]

check     count a dataset's images, find unreadable files, leaks and gaps, and draw a contact sheet
download  fetch pacs, office_home or cue_conflict, or import a zip, tar or Parquet file"""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from sagnet_rp.cli.output import print_json, print_lines, print_table
from sagnet_rp.cli.parsing import add_settings, command_parser, overrides, settings_of
from sagnet_rp.errors import UserError
from sagnet_rp.files.text import printable
from sagnet_rp.runs.config import run_settings
from sagnet_rp.settings.base import Settings
from sagnet_rp.settings.data import DataSettings
from sagnet_rp.settings.train import is_within

SHOWN = 20  # problems of each kind
USED = ("columns", "target", "sources", "split", "val_fraction", "split_seed", "value_range", "broken")


class _Data(Settings):
    data: DataSettings = DataSettings()


def main(argv: Sequence[str]) -> int:
    action, *rest = argv or ["--help"]
    if action in ("-h", "--help"):
        print(__doc__)
        return 0
    if action not in ("check", "download"):
        raise UserError(f"unknown command `data {action}`; choose from check, download")
    return _check(rest) if action == "check" else _download(rest)


def _check(argv: Sequence[str]) -> int:
    parser = command_parser("data check", "Check a dataset. The exit status is 1 if a file is unreadable or leaks.")
    parser.add_argument("root", type=Path, metavar="DIR", help="A dataset's folder, or its CSV.")
    parser.add_argument("--sheet", type=Path, default=Path("contact-sheet.png"), help="Default: %(default)s.")
    unused = [name for name, _ in settings_of(_Data) if not is_within(name, [f"data.{used}" for used in USED])]
    add_settings(parser, _Data, without=unused)
    args = parser.parse_args(argv)
    settings = run_settings(args.config, overrides(args) | {"data.root": args.root}).data

    from sagnet_rp.datasets.check import check_data

    report = check_data(settings, args.sheet)
    if args.json:
        print_json(asdict(report))
        return int(not report.is_clean)
    counts, roles = report.counts.values(), report.roles.values()
    rows = [[label, *(count[label] for count in counts)] for label in next(iter(counts))]
    rows.append(["= all", *(sum(count.values()) for count in counts)])
    rows += [[f"= {role}", *(count[role] for count in roles)] for role in ("train", "val", "target")]
    print_table(["Class", *report.counts], rows, f"{report.layout} Split: {report.split or 'none'}.")
    described = [
        (d, (" = " if d.exact else " ~ ").join(f"{file} ({role})" for file, role in zip(d.files, d.roles, strict=True)))
        for d in report.duplicates
    ]
    _list("Errors", report.errors)
    _list("Warnings", report.warnings)
    _list("Duplicates that leak", [text for duplicate, text in described if duplicate.leaks])
    _list("Duplicates with different labels", [text for duplicate, text in described if duplicate.labels_differ])
    copies = [text for d, text in described if not (d.exact or d.leaks or d.labels_differ)]
    _list("Other resized or recompressed duplicates", copies)
    print_lines(f"Sets of duplicates in all: {len(described)}", f"Contact sheet: {report.sheet}")
    return int(not report.is_clean)


def _list(title: str, lines: list[str]) -> None:
    print_lines(f"{title}: {len(lines)}", *(f"  {printable(line)}" for line in lines[:SHOWN]))
    if len(lines) > SHOWN:
        print("  --json lists them all")


def _download(argv: Sequence[str]) -> int:
    parser = command_parser("data download", "Fetch or import a dataset, and print its folder.")
    parser.add_argument("name", nargs="?", help="pacs, office_home or cue_conflict; with --from, any name.")
    parser.add_argument("--from", dest="files", type=Path, nargs="+", default=[], help="Zip, tar or Parquet files.")
    parser.add_argument("--out", type=Path, help="A new folder; by default under $SAGNET_RP_HOME, where configs look.")
    args = parser.parse_args(argv)
    if not args.name and not args.files:
        parser.error("name a dataset (pacs, office_home, cue_conflict), or give --from FILE")
    name = args.name or args.files[0].name.lstrip(".").partition(".")[0]
    if Path(name).name != name or name.startswith("."):
        parser.error(f"{name!r} is no plain name; give a folder with --out")

    from sagnet_rp.datasets.benchmarks import BUILDERS, fetch

    folder = fetch(name.replace("-", "_") if name.replace("-", "_") in BUILDERS else name, args.out, args.files)
    print_json({"folder": folder}) if args.json else print_lines(folder)
    return 0
