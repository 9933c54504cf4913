"""Every command that runs a network, on a small and a large input from an empty cache, beside its bare passes."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks.inputs import shared
from benchmarks.measure import Row, median_seconds, ratio, seconds
from sagnet_rp import load_model
from sagnet_rp.cli.main import keep_freed_memory
from sagnet_rp.files.walk import find_images
from sagnet_rp.hardware import autocast

SIZES = {"small": 4, "large": 50}  # images of each class and domain
DOMAINS, CLASSES = ("cartoon", "photo", "sketch"), ("dog", "horse", "house", "person")


def copy_of_pacs(folder: Path, count: int) -> Path:
    root = next(shared("data/pacs").rglob(DOMAINS[0])).parent
    for place in (Path(domain, name) for domain in DOMAINS for name in CLASSES):
        (folder / place).mkdir(parents=True)
        for file in find_images(root / place)[:count]:
            shutil.copyfile(file, folder / place / file.name)
    return folder


def python(*words: object, home: Path | None = None) -> None:
    variables = os.environ | ({"SAGNET_RP_HOME": str(home)} if home else {})
    subprocess.run([sys.executable, *map(str, words)], env=variables, check=True, capture_output=True)


def command(*words: object) -> None:
    with TemporaryDirectory() as home:
        python("-c", "import sys, sagnet_rp.cli.main as cli; sys.exit(cli.main())", *words, home=Path(home))


def run(device: torch.device, precision: str) -> Iterator[Row]:
    """The bare work is importing torch and timm, and one pass of DINOv2-S over each image that the command scores."""
    keep_freed_memory()
    start = median_seconds(partial(python, "-c", "import torch, timm"), device, repeats=3)
    for size, count in SIZES.items():
        with TemporaryDirectory() as scratch:
            out, data = Path(scratch), copy_of_pacs(Path(scratch, "data"), count)
            model, site, images = out / "run", data / DOMAINS[-1], len(CLASSES) * count
            where, each = ["--device", device], 0.0
            train = ["-c", "custom_dinov2", "--data.root", data, "--data.target", site.name, "--out", model]
            jobs: dict[str, tuple[list[object], int]] = {
                "train": ([*train, "--trainer.device", device, "--trainer.precision", precision], 3 * images),
                "evaluate": ([model, *where], round(1.2 * images)),
                "predict": ([model, site, *where], images),
                "adapt": ([model, site, "--out", out / "adapted", *where], images),
                "label": ([model, site, "--count", images, "--out", out / "audit"], 0),
                "certify": ([model, "--labels", site, "--random", *where], images),
                "domain-gap": ([model, "--out", out / "gap", "--precision", precision, *where], 3 * images),
            }
            for name, (words, passes) in jobs.items():
                taken = seconds(partial(command, name, *words), device)
                each = each or _pass_seconds(model, device, precision)
                yield ratio(f"{name}, {size}, over its bare work", taken, start + passes * each)
            if size == "small":
                one = median_seconds(partial(command, "predict", model, find_images(site)[0], *where), device, 3, 0)
                yield ratio("predict of one image over importing torch and timm", one, start, at_most=1.2)


@torch.inference_mode()
def _pass_seconds(run: Path, device: torch.device, precision: str) -> float:
    model, images = load_model(run).to(device), torch.randn(16, 3, 224, 224, device=device)
    with autocast(device, precision):
        return median_seconds(partial(model, images), device, repeats=3) / len(images)
