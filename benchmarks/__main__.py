"""Print the speed and memory ratios. Run it on a quiet machine."""

import argparse
import pkgutil
from dataclasses import asdict
from importlib import import_module
from pathlib import Path

import torch

from benchmarks.inputs import MissingInput
from sagnet_rp import hardware
from sagnet_rp.errors import UserError
from sagnet_rp.files.writing import write_json


def main() -> None:
    modules = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)])]
    found = {name: import_module(f"benchmarks.{name}") for name in modules if name != "__main__"}
    benchmarks = {name: module.run for name, module in found.items() if hasattr(module, "run")}

    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(benchmarks)}; all by default")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", default="auto", choices=["auto", "bf16", "float32"])
    parser.add_argument("--out", type=Path, help="A JSON file for the figures.")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in benchmarks]:
        parser.error(f"unknown benchmark {unknown[0]!r}; choose from {', '.join(benchmarks)}")

    device = hardware.pick_device(args.device)
    precision = hardware.pick_precision(args.precision, device)
    print(machine := f"{hardware.describe(device)}, {precision}")
    rows: dict[str, list[dict[str, object]]] = {}
    for name in args.names or benchmarks:
        print(f"\n{name}")
        try:
            for row in benchmarks[name](device, precision):
                print(f"  {row.name:<58}{row.value:>9.3g} {row.unit:<4}{row.verdict:<18}{row.detail}", flush=True)
                rows.setdefault(name, []).append(asdict(row))
                if args.out:
                    write_json(args.out, {"machine": machine, "torch": torch.__version__, "benchmarks": rows})
        except (MissingInput, UserError) as error:
            print(f"  not run: {error}")


if __name__ == "__main__":
    main()
