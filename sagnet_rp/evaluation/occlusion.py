"""Occlusion maps (Zeiler and Fergus 2014): which parts of an image an answer rests on, for any kind of model."""

from itertools import product

import torch
from matplotlib import colormaps
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate

from sagnet_rp.evaluation.metrics import log_odds
from sagnet_rp.models.classifier import BATCH, Classifier, run_network

LARGE = 50e6  # parameters, from which a model gets a coarser map


def occlusion_map(model: Classifier, pixels: Tensor, number: int) -> Tensor:
    """Return `(H, W)` in [0, 1]: how far the log odds of a class fall when each part of the image is covered.

    The cover has the image's mean colour, is two cells of a grid wide, and moves one cell at a time.
    """
    cells = 5 if sum(parameter.numel() for parameter in model.parameters()) > LARGE else 7
    edges = [round(step * len(pixels) / cells) for step in range(cells + 1)]
    corners = list(product(range(cells - 1), repeat=2))
    covered = pixels.repeat(1 + len(corners), 1, 1, 1)
    for image, (row, column) in zip(covered[1:], corners, strict=True):
        image[edges[row] : edges[row + 2], edges[column] : edges[column + 2]] = pixels.float().mean((0, 1)).byte()

    batches = covered.split(model.preprocessing.at_once(BATCH))
    logits, _ = run_network(model, model.logits_of_each_view, model.preprocessing, batches, model.precision)
    odds = log_odds(logits.view(len(covered), -1, len(model.classes)).mean(1), number)
    falls = torch.zeros(cells, cells)
    covers = torch.zeros(cells, cells)
    for fall, (row, column) in zip((odds[0] - odds[1:]).tolist(), corners, strict=True):
        falls[row : row + 2, column : column + 2] += fall
        covers[row : row + 2, column : column + 2] += 1
    importance = interpolate((falls / covers).relu()[None, None], pixels.shape[:2], mode="bilinear")[0, 0]
    return importance / importance.max().clamp_min(1e-30)


def overlay(pixels: Tensor, importance: Tensor) -> Image.Image:
    """Return the image in grey, under the map in colour."""
    grey = Image.fromarray(pixels.numpy()).convert("L").convert("RGB")
    return Image.blend(grey, Image.fromarray(colormaps["inferno"](importance.numpy(), bytes=True)[..., :3]), 0.6)
