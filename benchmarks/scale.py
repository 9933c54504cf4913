"""PACS beside ten times PACS, made of links, from an empty cache. It needs 11 GB in the temporary folder."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import torch

from benchmarks.inputs import shared
from benchmarks.measure import Row, ratio
from benchmarks.training_loops import training
from benchmarks.turns import Contender, race
from sagnet_rp.datasets.folders import find_dataset

COPIES = 10


def run(device: torch.device, precision: str) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch, patch.dict(os.environ, SAGNET_RP_HOME=scratch):

        def start(root: Path, cache: str) -> Contender:
            changes = {"data.root": root, "data.target": "sketch", "data.cache": cache}
            changes |= {"trainer.device": str(device), "trainer.precision": precision}
            return Contender(training, ["pacs/sagnet", "cpu_128"], changes)

        once, tenfold = _linked(Path(scratch, "once"), 1), _linked(Path(scratch, "tenfold"), COPIES)
        with start(once, "disk") as small, start(tenfold, "disk") as large, start(tenfold, "none") as stream:
            small_step, large_step, stream_step = race([small, large, stream], 5, 4 if device.type == "cpu" else 200)
    yield ratio("time to the first step, tenfold over once", large.first.seconds, small.first.seconds, at_most=COPIES)
    yield ratio("step, tenfold over once", large_step, small_step, at_most=1.1)
    detail = f"{large.last.private_gb:.2f} GB against {small.last.private_gb:.2f} GB"
    yield Row("added private memory", large.last.private_gb - small.last.private_gb, "GB", at_most=0.5, detail=detail)
    yield ratio("streamed step over cached step", stream_step, large_step)


def _linked(root: Path, copies: int) -> Path:
    for sample in find_dataset(shared("data/pacs")).samples:
        place = root / sample.key
        place.parent.mkdir(parents=True, exist_ok=True)
        for copy in range(copies):
            place.with_name(f"{copy}-{place.name}").symlink_to(Path(sample.path).absolute())
    return root
