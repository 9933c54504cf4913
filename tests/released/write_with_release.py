"""Fills the current folder with what users may have stored. The released code must be first on PYTHONPATH.

The archives beside this file are such folders, written in /tmp/stored with the argument `runs`. With `style` it writes
a decoder's run and a folder job, which are too large to check in. Saving a file of labels needs chromium.
"""

import io
import json
import shutil
import sys
from contextlib import redirect_stdout, suppress
from itertools import product
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image
from pytorch_lightning.loops.training_epoch_loop import _TrainingEpochLoop
from timm.models import BasicBlock, ResNet, build_model_with_cfg, generate_default_cfgs, register_model

LAYER = """
from sagnet_rp.layers import MixStyle

class Mine(MixStyle):
    def forward(self, features, context):
        context.add_loss("size", 0.01 * features.square().mean())
        return super().forward(features, context)
"""
TINY = {
    "overlay": True,
    "data": {"root": "data", "target": "sketch", "size": 32, "per_domain": 3, "val_fraction": 0.4},
    "model": {"backbone": "speck", "weights": "random"},
    "trainer": {"max_steps": 4, "val_every": 2, "save_every": 2, "device": "cpu", "precision": "float32"},
}
CSV = ["--data.root=patients.csv"]
FIRST = {
    "sagnet": ["-c", "pacs/sagnet", "--optimizer.classifier_lr_factor=3"],
    "rp": ["-c", "pacs/sagnet_rp", "a1", "--trainer.accumulate=2"],
    "mixstyle": ["-c", "pacs/mixstyle", "--average.kind=ema", "--average.start=0.2", "--average.norm_batches=1"],
    "mine": ["-c", "pacs/erm", "--method=mine", "--layers.mine.class=mine.py:Mine", "--layers.mine.strides=4"],
    "custom": ["-c", "custom", *CSV],
}
LATER = {
    "lora": ["-c", "pacs/dinov2"],
    "continued": ["-c", "pacs/erm", "--model.weights=whole/sagnet", "--data.split_seed=1"],
    "student": ["-c", "pacs/student", "--adaptation.teacher=frozen", "--adaptation.shots=1"],
}
RESUMABLE = {name: ["train", *flags, "-c", "tiny.yaml"] for name, flags in (FIRST | LATER).items()}
FROZEN = ["train", "-c", "pacs/dinov2_probe", "tiny.yaml", "--out=frozen"]
AUTO = ["auto", "data", "-c", "tiny.yaml", "--candidates", "custom_dinov2", "--out=auto"]
COLOURS = [
    *("train", "-c", "custom", "erm", "tiny.yaml", "--data.root=sites", "--data.target", "--out=colours"),
    *("--trainer.max_steps=150", "--trainer.val_every=150", "--trainer.save_every=150", "--optimizer.lr=0.01"),
]
PROMISE = ["predict", "taught", "clinic", "--max-error=0.1", "--device=cpu"]
DECODER = [
    *("train-decoder", "--content=data/photo/cat", "--style=data/art/cat", "--encoder=encoder.pth", "--steps=2"),
    *("--crops.batch_size=1", "--crops.resize=32", "--crops.sides=32", "--save_every=1", "--workers=0"),
    *("--device=cpu", "--precision=float32"),
]
STYLIZE = [
    *("stylize", "--content=data/photo/cat", "--style=data/art/cat/0.png", "--out=stylized", "--rp=fast"),
    *("--encoder=encoder.pth", "--decoder=whole/decoder", "--device=cpu", "--precision=float32"),
]
default_cfgs = generate_default_cfgs({"speck.untrained": {"first_conv": "conv1.0", "classifier": "fc"}})


@register_model
def speck(pretrained=False, **options):
    """A ResNet of 7,000 weights."""
    shape = {"block": BasicBlock, "layers": (1, 1, 1, 1), "channels": (4, 8, 8, 12), "stem_type": "deep"}
    return build_model_with_cfg(ResNet, "speck", pretrained, stem_width=4, **shape, **options)


class PowerCut(BaseException):
    pass


def run(*argv):
    from sagnet_rp.cli.main import main

    with redirect_stdout(io.StringIO()) as printed:
        assert main([*argv, "--json"]) == 0
    return json.loads(printed.getvalue())


def whole_and_broken(name, command, step):
    advance = _TrainingEpochLoop.advance

    def advance_until_cut(self, *args):
        if self.global_step == step:
            raise PowerCut
        return advance(self, *args)

    run(*command, f"--out=whole/{name}")
    with patch.object(_TrainingEpochLoop, "advance", advance_until_cut), suppress(PowerCut):
        run(*command, f"--out=broken/{name}")


def write_data():
    rng, rows = np.random.default_rng(0), ["path,label,domain,group"]
    for domain, (number, label), n in product(("art", "photo", "sketch"), enumerate(("cat", "dog", "owl")), range(7)):
        pixels = np.array(Image.fromarray(rng.integers(0, 160, (6, 8, 3), dtype=np.uint8)).resize((32, 24), 0))
        pixels[..., number] += np.uint8(rng.integers(90))
        Path("data", domain, label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path := f"data/{domain}/{label}/{n}.png")
        rows.append(f"{path},{label},{domain},patient {domain} {n}")
    Path("patients.csv").write_text("\n".join(rows) + "\n")


def write_site(folder, seed, count):
    """Write images whose class is their brightest channel, so that a tiny model can promise something."""
    rng = np.random.default_rng(seed)
    for (number, label), n in product(enumerate(("cat", "dog", "owl")), range(count)):
        pixels = rng.integers(0, 70, (4, 4, 3)) + 90 * np.eye(3, dtype=int)[number]
        Path(folder, label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.astype(np.uint8)).resize((32, 32), 0).save(f"{folder}/{label}/{n}.png")


def save_labels(page, images):
    """Label the images on the page as a user would, with one "cannot tell", and save the file."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        tab = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        tab.goto(Path(page).absolute().as_uri())
        for path in images[:-1]:
            tab.keyboard.press(str(1 + ("cat", "dog", "owl").index(Path(path).parent.name)))
        tab.keyboard.press("?")
        with tab.expect_download() as download:
            tab.keyboard.press("Control+s")
        download.value.save_as("audit.csv")


def write_audit():
    """Write a model, the same after it was taught at a clinic, the clinic's saved labels, and what they certify."""
    for seed, (folder, count) in enumerate({"sites/north": 12, "sites/south": 12, "clinic": 50}.items()):
        write_site(folder, seed, count)
    run(*COLOURS)
    rows = [f"{path},{path.parent.name}" for path in sorted(Path().glob("clinic/*/[01].png"))]
    Path("taught.csv").write_text("\n".join(["path,label", *rows, ""]))
    run("adapt", "colours", "clinic", "--labels=taught.csv", "--out=taught", "--device=cpu")
    drawn = run("label", "taught", "clinic", "--count=100", "--out=audit")
    save_labels(drawn["page"], drawn["images"])
    shutil.rmtree("audit")
    printed = {"certify": run("certify", "taught", "--labels=audit.csv", "--device=cpu"), "promise": run(*PROMISE)}
    run("export", "taught", "--format=safetensors", "--out=certified")
    return printed


def write_runs():
    from sagnet_rp.cli.main import COMMANDS

    Path("mine.py").write_text(LAYER)
    Path("tiny.yaml").write_text(json.dumps(TINY))
    is_later, models = "auto" in COMMANDS, ["whole/sagnet"]
    if is_later:
        run(*FROZEN)
    for name in RESUMABLE if is_later else FIRST:
        whole_and_broken(name, RESUMABLE[name], 3)
    if is_later:
        run(*AUTO)
        run("adapt", "whole/sagnet", "data/sketch/cat", "data/sketch/dog", "--out=adapted", "--device=cpu")
        models += ["frozen", "auto", "adapted", "whole/student", "whole/continued"]
    printed = write_audit() if "certify" in COMMANDS else {}
    for model in models:
        printed[f"predict {model}"] = run("predict", model, "data/sketch", "--device=cpu")
        printed[f"evaluate {model}"] = run("evaluate", model, "--device=cpu")
    run("export", "whole/sagnet", "--format=safetensors", "--out=exported")
    Path("printed.json").write_text(json.dumps(printed))
    for pattern in ("events.*", "report.html", "confusion.png", "auto-data.png", "predictions.csv", ".lock"):
        for file in Path().rglob(pattern):
            file.unlink()


def write_style():
    from sagnet_rp.stylization.encoder import Encoder

    torch.manual_seed(0)
    torch.save(Encoder().state_dict(), "encoder.pth")
    whole_and_broken("decoder", DECODER, 1)
    run(*STYLIZE)


if __name__ == "__main__":
    write_data()
    {"runs": write_runs, "style": write_style}[sys.argv[1]]()
