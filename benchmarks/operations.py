"""What a step on PACS asks of a GPU, counted on a simulated one. The counts are the same on every machine."""

import tempfile
from collections.abc import Iterator

import torch
from torch.utils.flop_counter import FlopCounterMode
from torchvision.models import resnet18

from benchmarks.inputs import shared
from benchmarks.measure import Row, ratio
from benchmarks.simulated_gpu import GPU, Work, simulated_gpu, work_of_a_step
from sagnet_rp.experiments.one_run import run_training
from sagnet_rp.loading.batches import TrainingBatches
from sagnet_rp.loading.store import DeviceStore
from sagnet_rp.runs.config import run_settings
from sagnet_rp.settings.train import TrainSettings
from sagnet_rp.stylization.vgg import Decoder, Encoder
from sagnet_rp.training.pipeline import start_model
from sagnet_rp.training.plan import RunPlan

AUGMENTATIONS = ("strong_augment", "fourier", "randconv", "trivial_augment")


def run(device: torch.device, precision: str) -> Iterator[Row]:
    for overlay in (None, *AUGMENTATIONS):
        plan = RunPlan.make(_settings("pacs/erm", *filter(None, [overlay])))
        batches = TrainingBatches(
            plan.split, plan.settings.data, start_model(plan.settings, plan.split.classes).preprocessing, 0
        )
        goal = 99 if overlay in (None, "strong_augment") else None
        yield _row(f"augmentation, {overlay or 'default'}", work_of_a_batch(batches, resident=True), goal)
    for config in ("pacs/erm", "pacs/sagnet", "pacs/sagnet_rp"):
        with tempfile.TemporaryDirectory() as out:
            work = work_of_a_step(lambda: run_training(_settings(config, out=out)))  # noqa: B023
        yield _row(f"whole step, {config}", work)
    stylizing, training = _gigaflops()
    yield ratio("FLOPs of stylizing an image over those of training on it", stylizing, training, "GFLOP")


def work_of_a_batch(batches: TrainingBatches, resident: bool) -> Work:
    """With the decoded images on the device, or sent from the host."""
    batches.on_device = DeviceStore(batches.stores, GPU) if resident else None
    with simulated_gpu() as work:
        batches.finish(batches[0], GPU)
    return work


def _gigaflops() -> Iterator[float]:
    """At 224 px: the encoder and the decoder, and ResNet-18 forward and back."""
    with GPU:
        image, encoder, decoder, network = torch.empty(1, 3, 224, 224), Encoder(), Decoder(), resnet18()
    for work in (lambda: decoder(encoder(image)[-1]), lambda: network(image).sum().backward()):
        with FlopCounterMode(display=False) as counter:
            work()
        yield counter.get_total_flops() / 1e9


def _settings(*configs: str, out: str | None = None) -> TrainSettings:
    changes = {"data.root": shared("data/pacs"), "data.target": "sketch", "model.weights": "random", "out": out}
    return run_settings(configs, changes | {"trainer.device": "cpu", "trainer.precision": "float32"})


def _row(name: str, work: Work, at_most: int | None = None) -> Row:
    detail = f"{work.uploads} uploads, {len(work.waits)} waits"
    return Row(name, work.operations.total(), "ops", at_most=at_most, detail=detail)
