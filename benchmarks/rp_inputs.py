"""Real VGG features for the random projection benchmark and study."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from benchmarks.inputs import shared
from sagnet_rp.files.cache import cache_home
from sagnet_rp.files.images import read_image
from sagnet_rp.files.writing import atomic
from sagnet_rp.stylization.vgg import Encoder

PORTRAIT = "data/paintings/monalisa.jpg"
SKETCH = "data/pacs/kfold/sketch/house/8801.png"


def vgg_file() -> Path:
    """The test encoder's weights: `$SAGNET_RP_TEST_VGG`, or a file in the cache that is made on first use."""
    path = Path(os.environ.get("SAGNET_RP_TEST_VGG") or cache_home() / "vgg_test.pth")
    if not path.exists():
        with atomic(path) as partial:
            subprocess.run([sys.executable, shared("tools/make_test_vgg.py"), partial], check=True)
    return path


@torch.no_grad()
def relu4_1(file: str, side: int) -> Tensor:
    """`(1, 512, side / 8, side / 8)` in float32, for an image of the shared data."""
    encoder = Encoder()
    encoder.load_state_dict(torch.load(vgg_file(), weights_only=True))
    image = torch.from_numpy(np.array(read_image(shared(file)).resize((side, side)))).permute(2, 0, 1) / 255
    return encoder(image[None])[-1].contiguous()
