"""Turns, mirrorings and zooms: at random in training, and a fixed spread of them as an encoder's views."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from sagnet_rp.loading.augment.changes import Change

GOLDEN_ANGLE = np.pi * (3 - 5**0.5)  # its multiples spread evenly, however many there are


def matrices(angles: np.ndarray, mirrored: np.ndarray, windows: np.ndarray) -> np.ndarray:
    """`(N, 2, 2)`, from a place in the new image to one in the old. A window below 1 zooms in."""
    cos, sin, sign = np.cos(angles), np.sin(angles), np.where(mirrored, -1, 1)
    return (windows * np.array([[sign * cos, -sin], [sign * sin, cos]])).transpose(2, 0, 1)


def turn(images: Tensor, maps: Tensor) -> Tensor:
    """Square images `(N, 3, S, S)`, each through its matrix about the centre. Beyond its edge an image is reflected."""
    side = images.shape[-1]
    steps = (2 * torch.arange(side, device=images.device, dtype=images.dtype) + 1) / side - 1
    across, down = maps.to(images.dtype)[:, None, None].unbind(-1)
    grid = steps[:, None] * across + steps[:, None, None] * down
    return grid_sample(images, grid, padding_mode="reflection", align_corners=False)


def draw_turns(count: int, symmetry: str, zoom: tuple[float, float], rng: np.random.Generator) -> list[Change]:
    """Mirroring is left to the crop's flip."""
    if symmetry != "all" and zoom == (1, 1):
        return []
    angles = rng.uniform(0, 2 * np.pi if symmetry == "all" else 0, count)
    return [Change(turn, None, (matrices(angles, np.zeros(count), rng.uniform(*zoom, count)),))]


def spread(count: int, symmetry: str, zoom: tuple[float, float]) -> np.ndarray:
    """The same for every image, so that an exported graph can hold them. Stored models depend on this formula."""
    numbers = np.arange(count)
    angles = numbers * (GOLDEN_ANGLE if symmetry == "all" else 0)
    mirrored = numbers % 2 if symmetry != "none" else np.zeros(count)
    return matrices(angles, mirrored, np.interp((numbers + 0.5) / count, (0, 1), zoom))
