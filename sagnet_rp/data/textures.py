"""Augmentations that change an image's texture and keep its shapes: Fourier mix and RandConv."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sagnet_rp.data.changes import Change, draw_rows, per_image

KERNEL_SIZES = (1, 3, 5, 7)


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
