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
        yield ratio("SagNet step over ERM step", ours, plain, at_most=2)
        yield ratio("data over the whole step", loading, ours, at_most=0.1)

        with Contender(training, ["pacs/sagnet_rp"], changes) as rp:
            race([rp], 2, steps)  # warm-up
            ours, projected = race([sagnet, rp], 5, steps)
        yield ratio("SagNet step with RP over without", projected, ours, at_most=1.1)

        with Contender(textbook, sources, device, False) as baseline:
            ours, theirs = race([sagnet, baseline], 3, 1 if on_cpu else 100)  # its workers load between turns
        goal = (7 if precision == "bf16" else 3) if on_cpu else None
        yield ratio("textbook step over ours", theirs, ours, at_least=goal)
        yield ratio("our peak memory over the textbook's", sagnet.last.peak_gb, baseline.last.peak_gb, "GB", at_most=1)

        if on_cpu:
            with patch.dict(os.environ, compact_heap_variables()), Contender(training, ["pacs/sagnet"], changes) as job:
                race([job], 4)  # the heap settles
                ours, compact = race([sagnet, job], 3)
            yield ratio("step of a sweep's job over ours", compact, ours)
            peaks = job.last.peak_gb, baseline.last.peak_gb
            yield ratio("peak memory of a sweep's job over the textbook's", *peaks, "GB", at_most=1)

            with Contender(textbook, sources, device, True) as baseline:
                race([baseline], 2)  # warm-up
                ours, theirs = race([sagnet, baseline], 3)
            yield ratio("textbook step with our allocator setting over ours", theirs, ours)
