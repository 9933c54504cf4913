"""A SagNet step on a CPU (ResNet-18, 224 px, 32 images) plain, with the shortcuts, and compiled in their place.

It counts CPU time, in which a busy machine matters less, and the three take their steps in turn.
"""

import statistics
import time
from collections.abc import Iterator
from contextlib import nullcontext
from unittest.mock import patch

import timm
import torch

from benchmarks.measure import Row, isolated, ratio
from sagnet_rp import hardware
from sagnet_rp.allocator import keep_freed_memory
from sagnet_rp.sagnet.network import SagNet
from sagnet_rp.settings.train import TrainSettings
from sagnet_rp.training.module import TrainingModule

IMAGES = 32


def run(device: torch.device, precision: str) -> Iterator[Row]:
    if device.type == "cpu":
        (plain, short, compiled), _ = isolated(_cpu_seconds, precision)
        yield ratio("CPU time of a step with the shortcuts over without", short, plain)
        yield ratio("CPU time of a compiled step over one with the shortcuts", compiled, short)


def _cpu_seconds(precision: str) -> list[float]:
    keep_freed_memory()
    images = torch.randn(IMAGES, 3, 224, 224).contiguous(memory_format=torch.channels_last)
    labels = torch.randint(7, (IMAGES,))

    def build(shortcuts: bool, compiled: bool = False) -> TrainingModule:
        with nullcontext() if shortcuts else patch("sagnet_rp.training.module.take_shortcuts"):
            network = SagNet(timm.create_model("resnet18", num_classes=7, zero_init_last=False))
            return TrainingModule(network, TrainSettings.model_validate({"trainer": {"compile": compiled}}))

    def step(module: TrainingModule) -> float:
        module.zero_grad()
        start = time.process_time()
        with hardware.autocast(images.device, precision):
            loss = module.training_step((images, labels, torch.zeros_like(labels), 0))["loss"]
        module.backward(loss)
        return time.process_time() - start

    modules = build(False), build(True), build(False, compiled=True)
    _, *turns = ([step(module) for module in modules] for _ in range(4))
    return [statistics.median(times) for times in zip(*turns, strict=True)]
