"""`predict` on DINOv2-S beside a plain float32 timm loop and ONNX Runtime, on the same files and the same model."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import timm
import torch
from PIL import Image

from benchmarks.commands import copy_of_pacs
from benchmarks.inputs import shared
from benchmarks.measure import Row, ratio, seconds
from sagnet_rp import export, predict, train
from sagnet_rp.files.walk import find_images

IMAGES, BATCH = 192, 32


def run(device: torch.device, precision: str) -> Iterator[Row]:
    import onnxruntime

    files = find_images(next(shared("data/pacs").rglob("art_painting")))[:IMAGES]
    with TemporaryDirectory() as scratch, patch.dict(os.environ, SAGNET_RP_HOME=scratch):
        data, trainer = copy_of_pacs(Path(scratch, "data"), 10), {"device": str(device), "precision": precision}
        model = train("custom_dinov2", data={"root": data}, trainer=trainer, out=Path(scratch, "run"))
        exported = export(model, int8=True)
        plain = timm.create_model(f"local-dir:{exported.folder}", pretrained=True).eval().to(device)
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(plain))
        session = onnxruntime.InferenceSession(exported.folder / "model.onnx")

        @torch.inference_mode()
        def loop(forward: Callable[[torch.Tensor], object]) -> None:
            for first in range(0, IMAGES, BATCH):
                forward(torch.stack([transform(Image.open(one).convert("RGB")) for one in files[first:][:BATCH]]))

        ours, again = (seconds(lambda: predict(model, files, device=str(device)), device) for _ in range(2))
        theirs = seconds(lambda: loop(lambda images: plain(images.to(device))), device)
        onnx = seconds(lambda: loop(lambda images: session.run(None, {"images": images.numpy()})), device)
    yield ratio("speed-up over a plain timm loop", theirs, ours, at_least=2.5 if precision == "bf16" else 1)
    yield ratio("speed-up over ONNX Runtime on the CPU", onnx, ours, at_least=1)
    yield ratio("time for images seen before, relative to the timm loop's", again, theirs, at_most=0.1)
    assert exported.int8
    changed = f"{exported.int8.changed} of {exported.int8.images} labels changed"
    yield Row(
        "speed-up of the int8 export over the float32 one",
        exported.int8.speed_up,
        at_least=2,
        detail=changed,
    )
