from itertools import product

import numpy as np
import pytest
import timm
import torch
from PIL import Image

from sagnet_rp.experiments.one_run import run_training
from sagnet_rp.runs.config import run_settings


@pytest.fixture(autouse=True)
def scratch_directory(tmp_path, monkeypatch):
    """Default output folders are relative."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def picture():
    """`picture(path, colour)` saves noise around a colour, seeded by the path's end and not by the order of tests."""

    def save(path, colour=(128, 128, 128), side=32):
        generator = np.random.default_rng([*"/".join(path.parts[-3:]).encode()])
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(generator.normal(colour, 10, (side, side, 3)).clip(0, 255).astype(np.uint8)).save(path)

    return save


@pytest.fixture(scope="session")
def stimuli(tmp_path_factory, picture):
    """18 images, 12 in conflict. The brightest channel gives the shape for sources 1, and the texture for 2."""
    folder, names = tmp_path_factory.mktemp("stimuli"), ("bear", "cat", "dog")
    for shape, texture, number in product(range(3), range(3), (1, 2)):
        file = f"{names[shape]}{number}-{names[texture]}{number}.{'png' if number == 1 else 'JPEG'}"
        picture(folder / names[shape] / file, 40 + 180 * np.eye(3)[shape if number == 1 else texture])
    return folder


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """A tiny 1,000-way timm model's weights."""
    file = tmp_path_factory.mktemp("weights") / "tiny.pth"
    with torch.random.fork_rng():
        torch.manual_seed(0)
        torch.save(timm.create_model("test_resnet", num_classes=1000).state_dict(), file)
    return file


@pytest.fixture(scope="session")
def tiny(tmp_path_factory, picture, checkpoint):
    """Settings that train for a moment on three domains, from a backbone with an ImageNet classifier."""
    root = tmp_path_factory.mktemp("domains")
    for (shade, domain), label, number in product(enumerate(("dark", "grey", "light")), ("horse", "house"), range(6)):
        picture(root / domain / label / f"{number}.png", [40 + 80 * shade] * 3)
    return {
        "data.root": root,
        "data.name": "none",
        "data.target": "light",
        "data.size": 32,
        "data.per_domain": 4,
        "model.weights": str(checkpoint),
        "optimizer.warmup_steps": 0,
        "trainer.max_steps": 3,
        "trainer.precision": "float32",
        "trainer.device": "cpu",
    }


@pytest.fixture(scope="session")
def run(tmp_path_factory, tiny):
    out = tmp_path_factory.mktemp("run")
    run_training(run_settings(["demo"], tiny | {"out": out}))
    return out
