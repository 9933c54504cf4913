"""A sweep of short jobs beside the same sweep with one step a job, which bounds the time that is not training."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks.commands import command
from benchmarks.inputs import shared
from benchmarks.measure import Row, ratio, seconds

RECIPE = Path(__file__).parents[1] / "studies/digits/recipe.yaml"


def run(device: torch.device, precision: str) -> Iterator[Row]:
    words = ["sweep", "-c", RECIPE, "--data.root", shared("data/digits"), "--single-source", "--keep", "none"]
    words += ["--methods", "erm", "sagnet", "--seeds", 0, "--trainer.device", device, "--trainer.precision", precision]
    with TemporaryDirectory() as out:
        whole = seconds(partial(command, *words, "--out", Path(out, "whole")), device)
        rest = seconds(partial(command, *words, "--trainer.max_steps", 1, "--out", Path(out, "rest")), device)
    yield ratio("the share of ten short jobs that is not training", rest, whole, at_most=0.1)
