"""Time that is planned from counted work, so that what `auto` chooses never depends on how busy a machine is."""

from dataclasses import dataclass
from functools import cache

import torch
from torch.utils.flop_counter import FlopCounterMode

from sagnet_rp.datasets.splits import members_of
from sagnet_rp.experiments.cross_validation import Parts, left_out_sets
from sagnet_rp.files.progress import notice
from sagnet_rp.hardware import pick_precision
from sagnet_rp.models.backbones import empty_backbone
from sagnet_rp.training.plan import RunPlan

FLOPS = {"bf16": 2e11, "fp16": 6e10, "float32": 6e10}
"""A second, on one quiet core of a recent CPU."""
GPU_FLOPS, CORES_IN_USE = 2e13, 8
READING = 2e-3  # seconds an image
TRAINING = 5  # forward passes an image, with its augmentation


class OutOfBounds(Exception):
    """A candidate would take too long. The message says what would let it in."""


@cache
def _flops(backbone: str, size: int) -> int:
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        empty_backbone(backbone, 2, size).eval().requires_grad_(False)(torch.empty(1, 3, size, size))
    return counter.get_total_flops()


def pass_seconds(plan: RunPlan) -> float:
    """For one view of one image, on a quiet machine of this kind."""
    settings, device = plan.settings, plan.device
    cores = min(torch.get_num_threads(), CORES_IN_USE)
    rate = cores * FLOPS[pick_precision(settings.trainer.precision, device, scaled=True)]
    return _flops(settings.model.backbone, settings.data.size) / (rate if device.type == "cpu" else GPU_FLOPS)


def latency(plan: RunPlan) -> float:
    """Milliseconds an image."""
    return 1000 * pass_seconds(plan) * plan.settings.data.views


def training_seconds(plan: RunPlan, parts: Parts) -> float:
    """For all trials and the final run."""
    data, trainer, passes = plan.settings.data, plan.settings.trainer, 0.0
    for left_out in [*left_out_sets(len(parts)), frozenset()]:
        train = parts.without(left_out)
        sources = len({sample.domain for sample in train})
        scored = sum(len(parts.scored[part]) for part in left_out) or len(members_of(plan.split.target))
        scored += len(parts.validating(train)) * (2 + trainer.max_steps // trainer.val_every)
        scored += len(train) if plan.settings.model.starts_with_probe else 0
        passes += (
            TRAINING * trainer.max_steps * sources * data.share(sources) * trainer.accumulate + scored * data.views
        )
    return passes * pass_seconds(plan)


@dataclass
class Budget:
    """Until one candidate is through it only warns, since there must be a model. Cached features count in full."""

    minutes: float
    planned: float = 0.0
    binds: bool = False

    def __post_init__(self) -> None:
        self.images: dict[object, int] = {}
        """By encoder, since candidates share features: how many images are paid for."""

    def require(self, seconds: float) -> None:
        needed = (self.planned + seconds) / 60
        if needed > self.minutes and self.binds:
            raise OutOfBounds(f"it needs about --minutes {int(needed) + 1}")
        if needed > self.minutes >= self.planned / 60:
            notice(f"Even the first candidate takes longer than --minutes {self.minutes:g}. It runs to its end.")
        self.planned += seconds

    def require_features(self, plan: RunPlan, images: int) -> None:
        data, model = plan.settings.data, plan.settings.model
        key = (
            model.backbone,
            model.weights,
            data.size,
            data.eval_crop,
            data.views,
            data.symmetry,
            data.zoom,
            model.probe.views,
        )
        seconds = READING + pass_seconds(plan) * (data.views + model.probe.views)
        self.require(max(0, images - self.images.get(key, 0)) * seconds)
        self.images[key] = max(images, self.images.get(key, 0))
