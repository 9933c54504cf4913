"""Scoring a held-out domain as a run does (ResNet-18, 224 px, files included), beside the plain float32 pass."""

from collections.abc import Iterator

import torch

from benchmarks.inputs import shared
from benchmarks.measure import Row, isolated, ratio, seconds
from sagnet_rp.allocator import keep_freed_memory
from sagnet_rp.data.dataset import Sample
from sagnet_rp.data.images import find_images
from sagnet_rp.settings.train import TrainSettings
from sagnet_rp.training.frozen import Frozen
from sagnet_rp.training.scoring import logits_by_domain, quick_logits

PICTURES = 512


def run(device: torch.device, precision: str) -> Iterator[Row]:
    """The classifier is ImageNet's own, whose thousand classes make close calls common."""
    (quick, plain, changed), _ = isolated(_time, device, precision)
    yield ratio("quick scoring over plain", quick, plain)
    yield Row("predictions that differ", changed, "", at_most=0)


def _time(device: torch.device, precision: str) -> tuple[float, float, int]:
    keep_freed_memory()
    model = Frozen(TrainSettings(), ["a", "b"], device).model.eval()
    model.backbone.fc, model.imagenet_head = model.imagenet_head, None
    paths = find_images(next(shared("data/pacs").rglob("art_painting")))[::4][:PICTURES]
    domains = {"art_painting": [Sample(str(path), "", "", "") for path in paths]}
    quick: dict[str, torch.Tensor] = {}
    plain: dict[str, torch.Tensor] = {}
    passes = (
        lambda: quick.update(quick_logits(model, domains, device, precision)),
        lambda: plain.update(logits_by_domain(model, domains, device)),
    )
    turns = [[seconds(one, device) for one in passes] for _ in range(2)]
    changed = quick["art_painting"].argmax(1) != plain["art_painting"].argmax(1)
    return min(turn[0] for turn in turns), min(turn[1] for turn in turns), int(changed.sum())
