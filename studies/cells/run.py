"""`python -m studies.cells.run CELLS OUT` trains the candidate recipes, and then every method on the chosen one."""

import sys
from itertools import combinations, product
from pathlib import Path

from sagnet_rp import sweep, train
from sagnet_rp.settings.loading import shipped_configs

RECIPE = Path(__file__).with_name("recipe.yaml")
SITES = ["barcelona", "bccd", "cellavision", "jtsc", "leukocytes"]
CANDIDATES = [(1e-4, 0.1), (3e-4, 0.1), (1e-3, 0.1), (3e-4, 0), (3e-4, 0.4)]


def sweeps(root, out, **options):
    def row(method, name, changes):
        common = {"out": out, "data.root": root, "keep": "none"} | options
        return sweep(RECIPE, methods=method, method=name, **common, **changes)

    for method in shipped_configs("methods"):
        yield row(method, method, {"seeds": range(10 if method in ("erm", "sagnet", "sagnet_rp") else 3)})
    for method, stride in product(["sagnet", "sagnet_rp"], [4, 2]):
        yield row(method, f"{method}_stride{stride}", {"seeds": range(10), "model.stride": stride})
    yield row("miro", "miro_5e-5", {"optimizer.lr": 5e-5})


if __name__ == "__main__":
    cells, folder = map(Path, sys.argv[1:])
    for (rate, hue), pair in product(CANDIDATES, combinations(SITES, 2)):
        data = {"root": cells, "target": pair, "augment": {"hue": hue}}
        train(RECIPE, data=data, optimizer={"lr": rate}, out=folder / f"recipes/{rate},{hue}" / "+".join(pair))
    for result in sweeps(cells, folder / "methods", jobs_per_device=8):
        print(result)
