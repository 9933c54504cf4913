"""Real VGG features for the random projection benchmark and study."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from benchmarks.inputs import MissingInput, shared, shared_image
from sagnet_rp.files.cache import cache_home
from sagnet_rp.files.images import read_image
from sagnet_rp.files.writing import atomic
from sagnet_rp.stylization.weights import encoder_file, load_encoder

PORTRAIT = "data/paintings/monalisa.jpg"
SKETCH = "data/pacs/kfold/sketch/house/8801.png"


def vgg_file() -> Path:
    """The test encoder's weights: `$SAGNET_RP_TEST_VGG`, one that is made on first use, or else the public one."""
    path = Path(os.environ.get("SAGNET_RP_TEST_VGG") or cache_home() / "vgg_test.pth")
    if not path.exists():
        try:
            maker = shared("tools/make_test_vgg.py")
        except MissingInput:
            return encoder_file(None)
        with atomic(path) as partial:
            subprocess.run([sys.executable, maker, partial], check=True)
    return path


@torch.no_grad()
def relu4_1(file: str, side: int) -> Tensor:
    """`(1, 512, side / 8, side / 8)` in float32, for an image of the shared data."""
    encoder = load_encoder(vgg_file(), torch.float32)
    image = torch.from_numpy(np.array(read_image(shared_image(file)).resize((side, side)))).permute(2, 0, 1) / 255
    return encoder(image[None])[-1].contiguous()
