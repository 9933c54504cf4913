"""`adapt` beside `predict`, and the small models that `auto` chooses beside DINOv2 on four views of 224 px."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import torch

from benchmarks.commands import DOMAINS, copy_of_pacs
from benchmarks.measure import Row, ratio, seconds
from sagnet_rp import adapt, predict, train

ONE_STEP = {"trainer.max_steps": 1}
MODELS: dict[str, tuple[list[str], dict[str, int]]] = {
    "dinov2_views": (["auto/dinov2_views"], {}),
    "dinov2_tuned": (["auto/dinov2_tuned"], ONE_STEP),
    "ResNet-18": (["custom", "erm"], ONE_STEP),
    "large": (["auto/dinov2_views"], {"data.size": 224}),
}


def run(device: torch.device, precision: str) -> Iterator[Row]:
    def from_empty_cache(work: Callable[[], object]) -> float:
        with TemporaryDirectory() as home, patch.dict(os.environ, SAGNET_RP_HOME=home):
            return seconds(work, device)

    with TemporaryDirectory() as scratch, patch.dict(os.environ, SAGNET_RP_HOME=scratch):
        data = copy_of_pacs(Path(scratch, "data"), 3)
        site = copy_of_pacs(Path(scratch, "sites"), 60) / DOMAINS[0]
        trainer = {"device": str(device), "precision": precision}
        predicting = {}
        for name, (configs, changes) in MODELS.items():
            model = train(
                *configs, {"overlay": True} | changes, data={"root": data}, trainer=trainer, out=Path(scratch, name)
            )
            predicting[name] = from_empty_cache(partial(predict, model, site, device=str(device)))
            if name != "large":
                out = Path(scratch, "adapted", name)
                adapting = from_empty_cache(partial(adapt, model, site, out=out, device=str(device)))
                goal = 2 if name == "ResNet-18" else 1.2
                yield ratio(f"time of adapt, relative to predict, for {name}", adapting, predicting[name], at_most=goal)
    for name in ("dinov2_views", "dinov2_tuned"):
        yield ratio(f"speed-up of {name} over four views of 224 px", predicting["large"], predicting[name], at_least=4)
