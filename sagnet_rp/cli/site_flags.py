"""The flags that `adapt` and `certify` share."""

import argparse
from pathlib import Path
from typing import Any

from sagnet_rp.errors import UserError


def add_site_flags(parser: argparse.ArgumentParser, about_labels: str) -> None:
    several: dict[str, Any] = {"action": "extend", "nargs": "+", "default": []}
    kinds = "Each is a CSV of path and label, a folder of classes, or an export of Label Studio."
    parser.add_argument("--labels", type=Path, metavar="FILE", help=f"{about_labels} {kinds}", **several)
    parser.add_argument(
        "--class-shares", metavar="NAME=SHARE", help="How common each class is at the site, as benign=0.9.", **several
    )
    parser.add_argument("--site", help="The site's name. By default it is that of the images' folder.")


def site_options(args: argparse.Namespace) -> dict[str, Any]:
    shares = {}
    for pair in args.class_shares:
        name, _, text = pair.rpartition("=")
        try:
            share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
        except ValueError:
            share = None
        if share is None or not name or name in shares:
            raise UserError(f"--class-shares {pair}: write each class once, as NAME=SHARE, such as benign=0.9")
        shares[name] = share
    return {"labels": args.labels or None, "class_shares": shares or None, "site": args.site}
