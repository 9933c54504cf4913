"""The whole `shape-bias` job, from image files to decisions and plot, beside the model's bare forward passes."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks.inputs import shared
from benchmarks.measure import Row, isolated, seconds
from sagnet_rp.analysis.observer import open_model
from sagnet_rp.analysis.shape_bias import compare_shape_bias, read_stimuli
from sagnet_rp.cli.main import keep_freed_memory
from sagnet_rp.settings.analysis import ShapeBiasSettings

MODEL = "timm:resnet18.a1_in1k"


def run(device: torch.device, precision: str) -> Iterator[Row]:
    """In float32 whatever `precision`, which is the command's default. The job's time includes loading the model."""
    (images, job, bare), _ = isolated(_time_both, shared("data/cue-conflict"), device)
    name = f"{images:,} images, ResNet-18: job over bare forward passes"
    yield Row(name, job / bare, at_most=1.2, detail=f"{job:.1f} s against {bare:.1f} s")


def _time_both(stimuli: Path, device: torch.device) -> tuple[int, float, float]:
    keep_freed_memory()  # as the command does; the bare passes gain from it alike
    with tempfile.TemporaryDirectory() as out:
        settings = ShapeBiasSettings(stimuli=stimuli, device=str(device), out=Path(out))
        observer = open_model(MODEL, device)
        model = observer.module.eval()
        batches = [observer.preprocessing.to_input(views.to(device)) for views in read_stimuli(settings).batches]

        @torch.inference_mode()
        def forward(some: list[torch.Tensor]) -> None:
            for batch in some:
                model(batch)

        forward(batches[:2])
        before = seconds(lambda: forward(batches[::2]), device)  # half on either side, in case the machine drifts
        job = seconds(lambda: compare_shape_bias([MODEL], settings), device)
        bare = before + seconds(lambda: forward(batches[1::2]), device)
    return sum(map(len, batches)), job, bare
