"""A SagNet step on PACS (ResNet-18, 224 px, 96 images, data included) beside the textbook loop, ERM and RP."""

import os
from collections.abc import Iterator
from unittest.mock import patch

import torch

from benchmarks.inputs import shared
from benchmarks.measure import Row, ratio
from benchmarks.training_loops import data, training
from benchmarks.training_textbook import textbook
from benchmarks.turns import Contender, race
from sagnet_rp.experiments.launchers import compact_heap_variables

SOURCES = ("art_painting", "cartoon", "photo")


def run(device: torch.device, precision: str) -> Iterator[Row]:
    root, on_cpu = shared("data/pacs"), device.type == "cpu"
    sources, steps = [next(root.rglob(name)) for name in SOURCES], 1 if on_cpu else 20
    changes = {"data.root": root, "data.target": "sketch", "trainer.device": str(device)}
    changes["trainer.precision"] = precision

    with Contender(training, ["pacs/sagnet"], changes) as sagnet:
        race([sagnet], 2, steps)  # warm-up
        with Contender(training, ["pacs/erm"], changes) as erm, Contender(data, ["pacs/sagnet"], changes) as batches:
            race([erm, batches], 2, steps)  # warm-up
            ours, plain, loading = race([sagnet, erm, batches], 5, steps)
        yield ratio("a SagNet step's time, relative to ERM's", ours, plain, at_most=2)
        yield ratio("the share of a step that prepares the images", loading, ours, at_most=0.1)

        with Contender(training, ["pacs/sagnet_rp"], changes) as rp:
            race([rp], 2, steps)  # warm-up
            ours, projected = race([sagnet, rp], 5, steps)
        yield ratio("a step's time with RP, relative to one without", projected, ours, at_most=1.1)

        with Contender(textbook, sources, device, False) as baseline:
            ours, theirs = race([sagnet, baseline], 3, 1 if on_cpu else 100)  # its workers load between turns
        goal = (5 if precision == "bf16" else 3) if on_cpu else None
        yield ratio("speed-up over the textbook loop", theirs, ours, at_least=goal)
        yield ratio(
            "peak memory, relative to the textbook loop's", sagnet.last.peak_gb, baseline.last.peak_gb, "GB", at_most=1
        )

        if on_cpu:
            with patch.dict(os.environ, compact_heap_variables()), Contender(training, ["pacs/sagnet"], changes) as job:
                race([job], 4)  # the heap settles
                ours, compact = race([sagnet, job], 3)
            yield ratio("a step's time in a sweep, relative to one in train", compact, ours)
            peaks = job.last.peak_gb, baseline.last.peak_gb
            yield ratio("peak memory in a sweep, relative to the textbook loop's", *peaks, "GB", at_most=1)

            with Contender(textbook, sources, device, True) as baseline:
                race([baseline], 2)  # warm-up
                ours, theirs = race([sagnet, baseline], 3)
            yield ratio("speed-up when the textbook loop has our allocator setting", theirs, ours)
