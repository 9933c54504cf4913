"""A step of each method over an ERM step, on PACS (ResNet-18, 160 px, 24 images, data included)."""

from collections.abc import Iterator

import torch

from benchmarks.inputs import shared
from benchmarks.measure import Row, ratio
from benchmarks.training_loops import training
from benchmarks.turns import Contender, race

LOSS_ONLY = ("groupdro", "irm", "vrex", "sd", "coral", "mmd", "rsc", "fishr", "mixup", "dann", "cdann")
SECOND_PASS = ("miro", "sam")


def run(device: torch.device, precision: str) -> Iterator[Row]:
    """A GPU takes the full-size recipe, since it would idle on the short one."""
    recipe, steps = (["pacs/erm", "cpu"], 1) if device.type == "cpu" else (["pacs/erm"], 50)
    changes = {"data.root": shared("data/pacs"), "data.target": "sketch", "trainer.device": str(device)}
    changes["trainer.precision"] = precision
    with Contender(training, recipe, changes) as erm:
        for name in ("erm", *LOSS_ONLY, *SECOND_PASS):  # ERM beside itself shows the noise
            with Contender(training, [*recipe, name], changes) as method:
                race([method, erm], 2, steps)  # warm-up
                ours, plain = race([method, erm], 15, steps)
            yield ratio(f"{name} step over ERM step", ours, plain, at_most=1.05 if name in LOSS_ONLY else None)
