"""Fourier mix and RandConv, which change textures and keep shapes, and TrivialAugment (Müller and Hutter 2021)."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sagnet_rp.loading.augment import color
from sagnet_rp.loading.augment.changes import Change, draw_rows, per_image

KERNEL_SIZES = (1, 3, 5, 7)
WARPS = ("shear_x", "shear_y", "translate_x", "translate_y", "rotate")
BLENDS = {
    "brightness": color.brightness,
    "saturation": color.saturation,
    "contrast": color.contrast,
    "sharpness": color.sharpness,
}
OPERATIONS = ("identity", *WARPS, *BLENDS, "posterize", "solarize", "autocontrast", "equalize")
LEVELS = 31
MOST_BLEND, MOST_SHEAR, MOST_SHIFT, MOST_DEGREES = 0.99, 0.99, 32, 135


def draw_fourier(count: int, share: float, rng: np.random.Generator) -> Change:
    rows = draw_rows(count, share, rng, partners=True)
    return Change(fourier_mix, rows, (per_image(rng.random(len(rows[1:]))),))


def fourier_mix(images: Tensor, weights: Tensor) -> Tensor:
    """Each image in [0, 1] but the last keeps its phase, and takes `weights` of the next one's amplitude.

    From Xu, Zhang, Zhang, Wang and Tian 2021.
    """
    spectra = torch.fft.rfft2(images)
    amplitudes = spectra.abs()
    mixed = torch.polar(torch.lerp(amplitudes[:-1], amplitudes[1:], weights), spectra[:-1].angle())
    return torch.fft.irfft2(mixed, images.shape[2:]).clamp_(0, 1)


def draw_randconv(count: int, share: float, rng: np.random.Generator) -> Change:
    """Kernels of a random size k with weights from N(0, 1 / (3 k^2)), padded with zeros to the largest size."""
    rows, largest = draw_rows(count, share, rng), max(KERNEL_SIZES)
    sizes = rng.choice(KERNEL_SIZES, (len(rows), 1, 1, 1, 1))
    distance = np.abs(np.arange(largest) - largest // 2)
    inside = np.maximum.outer(distance, distance) <= sizes // 2
    kernels = rng.standard_normal((len(rows), 3, 3, largest, largest)) * inside / (np.sqrt(3) * sizes)
    return Change(randconv, rows, (kernels, per_image(rng.random(len(rows)))))


def randconv(images: Tensor, kernels: Tensor, weights: Tensor) -> Tensor:
    """Blend each normalised image with its convolution by its own kernel `(3, 3, k, k)`, which counts `weights`.

    From Xu, Liu, Yang, Raffel and Niethammer 2021.
    """
    planes = images.flatten(0, 1)[None]
    convolved = F.conv2d(planes, kernels.flatten(0, 1), padding=kernels.shape[-1] // 2, groups=len(images))
    return torch.lerp(images, convolved.view_as(images), weights)


def draw_trivial(count: int, share: float, size: int, rng: np.random.Generator) -> Iterator[Change]:
    """For `count` images of `size` x `size`, in [0, 1]."""
    rows = draw_rows(count, share, rng)
    strengths = rng.integers(LEVELS, size=len(rows)) / (LEVELS - 1) * rng.choice([-1, 1], len(rows))
    if len(rows):
        yield from trivial_changes(rows, rng.choice(OPERATIONS, len(rows)), strengths, size)


def trivial_changes(rows: np.ndarray, names: np.ndarray, strengths: np.ndarray, size: int) -> Iterator[Change]:
    """Each row gets the operation of its name. A strength is in [-1, 1], and its sign gives the direction, if any."""
    warped = np.isin(names, WARPS)
    matrices = [_matrix(name, strength, size) for name, strength in zip(names[warped], strengths[warped], strict=True)]
    yield Change(warp, rows[warped], (np.reshape(matrices, (-1, 2, 3)),))

    amounts = {name: (function, 1 + MOST_BLEND * strengths) for name, function in BLENDS.items()}
    amounts["posterize"] = color.posterize, 8 - np.rint(6 * np.abs(strengths))
    amounts["solarize"] = color.solarize_from, 1 - np.abs(strengths)
    for name, (function, amount) in amounts.items():
        yield Change(function, rows[names == name], (per_image(amount[names == name]),))
    yield Change(color.autocontrast, rows[names == "autocontrast"])
    yield Change(color.equalize, rows[names == "equalize"])


def warp(images: Tensor, matrices: Tensor) -> Tensor:
    """Bilinear, and black outside. A matrix `(2, 3)` maps a new place (x, y, 1) to its source, both in [-1, 1]."""
    return F.grid_sample(images, F.affine_grid(matrices, list(images.shape), align_corners=False), align_corners=False)


def _matrix(name: str, strength: float, size: int) -> list[list[float]]:
    """A shear keeps the top left corner in place, and a rotation the centre."""
    shear, shift = MOST_SHEAR * strength, 2 * int(MOST_SHIFT * strength) / size
    angle = np.radians(MOST_DEGREES * strength)
    cos, sin = np.cos(angle), np.sin(angle)
    matrices: dict[str, list[list[float]]] = {
        "shear_x": [[1, shear, shear], [0, 1, 0]],
        "shear_y": [[1, 0, 0], [shear, 1, shear]],
        "translate_x": [[1, 0, -shift], [0, 1, 0]],
        "translate_y": [[1, 0, 0], [0, 1, -shift]],
        "rotate": [[cos, -sin, 0], [sin, cos, 0]],
    }
    return matrices[name]
