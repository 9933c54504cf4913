"""The tables in the docs are those of the stored results."""

import json
from pathlib import Path
from statistics import fmean, stdev

import pytest

ROOT = Path(__file__).parents[2]


def colour_row(method):
    runs = [json.loads(path.read_text()) for path in (ROOT / "studies/colour/results" / method).rglob("result.json")]
    sources = [100 * fmean(run["source_accuracy"][name] for run in runs) for name in ("agree98", "agree78")]
    target = [100 * run["target_accuracy"]["agree10"] for run in runs]
    return f"| `{method}` | {sources[0]:.1f} | {sources[1]:.1f} | {fmean(target):.1f} ± {stdev(target):.1f} |"


def auto_row(target):
    found = json.loads((ROOT / f"studies/auto/{target}.json").read_text())
    mean, worst, best = (100 * found["estimate"][key] for key in ("accuracy", "worst", "best"))
    return f"| {target} | {mean:.1f} | {worst:.1f} to {best:.1f} | {100 * found['target_accuracy'][target]:.1f} |"


@pytest.mark.parametrize("method", ["erm", "irm", "vrex"])
def test_the_colour_table(method):
    assert colour_row(method) in (ROOT / "docs/methods.md").read_text()


@pytest.mark.parametrize("target", ["art_painting", "cartoon", "photo", "sketch"])
def test_the_table_of_forecasts(target):
    assert auto_row(target) in (ROOT / "docs/auto.md").read_text()
