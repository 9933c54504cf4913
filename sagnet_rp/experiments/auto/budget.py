"""Time that is planned from counted work, so that what `auto` chooses never depends on how busy a machine is."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import torch
from torch.utils.flop_counter import FlopCounterMode

from sagnet_rp.datasets.splits import Split, members_of
from sagnet_rp.hardware import pick_precision
from sagnet_rp.models.backbones import empty_backbone
from sagnet_rp.settings.train import TrainSettings
from sagnet_rp.training.pipeline import MEASURED

FLOPS = {"bf16": 2.5e11, "fp16": 7e10, "float32": 7e10}
"""A second, on one quiet core of a recent CPU."""
GPU_FLOPS, CORES_IN_USE = 2e13, 8
FURTHER_CORE = 0.8  # what each core after the first adds
READING = 2e-3  # seconds an image
GPU_STEP = 0.03  # seconds, which a step takes on a GPU however small its batch is
TRAINING = 3.3  # forward passes an image, with its augmentation
STARTING = 2  # seconds to load a model, and to save it


@cache
def _flops(backbone: str, size: int) -> int:
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        empty_backbone(backbone, 2, size).eval().requires_grad_(False)(torch.empty(1, 3, size, size))
    return counter.get_total_flops()


@dataclass(frozen=True)
class Costs:
    """The seconds that work takes on a quiet machine of this kind. Cached features count in full."""

    device: torch.device

    def one_pass(self, settings: TrainSettings) -> float:
        """Return the seconds for one view of one image."""
        cores = 1 + FURTHER_CORE * (min(torch.get_num_threads(), CORES_IN_USE) - 1)
        on_cpu = cores * FLOPS[pick_precision(settings.trainer.precision, self.device, scaled=True)]
        return _flops(settings.model.backbone, settings.data.size) / (
            on_cpu if self.device.type == "cpu" else GPU_FLOPS
        )

    def one_image(self, settings: TrainSettings) -> float:
        """Return the seconds to read and label one image."""
        return READING + settings.data.views * self.one_pass(settings)

    def latency(self, settings: TrainSettings) -> float:
        """Return the network's milliseconds an image."""
        return round(1000 * settings.data.views * self.one_pass(settings), 1)

    def fits(self, runs: Sequence[tuple[TrainSettings, Split]]) -> float:
        """Return the seconds to fit and score one candidate on each of these splits, which share frozen features."""
        seconds = 0.0
        frozen = set()
        for settings, split in runs:
            train, val, target = map(members_of, (split.train, split.val, split.target))
            seconds += STARTING
            if settings.model.is_frozen:
                frozen |= {*train, *target}
                continue
            if settings.model.starts_with_probe:
                frozen |= set(train)
            validations = -(-settings.trainer.max_steps // settings.trainer.val_every)
            scored = validations * len(val) + len(target) + min(MEASURED, len(train))
            seconds += self._steps(settings, len(split.train)) + scored * self.one_image(settings)
        return seconds + len(frozen) * self.one_image(runs[0][0])

    def _steps(self, settings: TrainSettings, sources: int) -> float:
        batch = sources * settings.data.share(sources)
        step = TRAINING * batch * self.one_pass(settings) + (0 if self.device.type == "cpu" else GPU_STEP)
        return step * settings.trainer.max_steps * settings.trainer.accumulate
