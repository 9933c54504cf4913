"""`pacs/clip` on all four domains from an empty cache, beside CLIP's bare forward passes; then with the cache."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks.inputs import shared
from benchmarks.measure import Row, isolated, ratio, seconds
from sagnet_rp.cli.main import keep_freed_memory
from sagnet_rp.experiments.sweep import sweep
from sagnet_rp.files.walk import find_images
from sagnet_rp.hardware import autocast, exact_float32
from sagnet_rp.models.backbones import start_backbone
from sagnet_rp.models.classifier import BATCH
from sagnet_rp.runs.config import run_settings

RECIPE = "pacs/clip"
DOMAINS = 4
TIMED_BATCHES = 10


def run(device: torch.device, precision: str) -> Iterator[Row]:
    """The bare passes are timed on some batches before the sweep and after it, and scaled to the whole of PACS."""
    (cold, bare, warm), _ = isolated(_time, shared("data/pacs"), device, precision)
    yield ratio("four domains from an empty cache over bare forward passes", cold, bare, at_most=1.3)
    yield Row("a further run in a sweep", warm / DOMAINS, "s", at_most=5)


def _time(root: Path, device: torch.device, precision: str) -> tuple[float, float, float]:
    keep_freed_memory()  # as the command does; the bare passes gain from it alike
    settings = run_settings([RECIPE])
    size = settings.data.size
    backbone = start_backbone(settings.model, 7, size).backbone.eval().to(device)
    images = torch.randn(BATCH, 3, size, size, device=device)

    @torch.inference_mode()
    def forward(batches: int = TIMED_BATCHES) -> None:
        with exact_float32(), autocast(device, precision):
            for _ in range(batches):
                backbone(images)

    with tempfile.TemporaryDirectory() as folder:
        os.environ["SAGNET_RP_HOME"] = folder
        given = {"data": {"root": root}, "trainer": {"device": str(device), "precision": precision}}

        def four_runs(seed: int) -> None:
            if failures := sweep(RECIPE, given, out=Path(folder, f"seed{seed}"), seeds=[seed]).failures:
                raise SystemExit(str(failures))

        forward(1)
        before = seconds(forward, device)
        cold = seconds(lambda: four_runs(0), device)
        bare = (before + seconds(forward, device)) / (2 * TIMED_BATCHES * BATCH) * len(find_images(root))
        return cold, bare, seconds(lambda: four_runs(1), device)
