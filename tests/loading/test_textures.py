"""Fourier mix, RandConv and TrivialAugment."""

from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from scipy.signal import correlate
from scipy.stats import kstest
from torchvision.transforms import InterpolationMode, TrivialAugmentWide
from torchvision.transforms.v2 import TrivialAugmentWide as Wide

from sagnet_rp.loading.augment import color
from sagnet_rp.loading.augment.changes import PackedArrays, apply_changes, draw_rows
from sagnet_rp.loading.augment.further import (
    LEVELS,
    OPERATIONS,
    draw_fourier,
    draw_randconv,
    draw_trivial,
    trivial_changes,
    warp,
)


def changed(images, *changes):
    return apply_changes(torch.tensor(images).float(), PackedArrays(changes).open(torch.device("cpu"))).numpy()


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("share", [0, 0.5, 1])
@pytest.mark.parametrize("size", [12, 15])
def test_fourier_mix_keeps_the_phase_and_blends_the_amplitude(rng, share, size):
    images, change = rng.random((6, 3, size, size)), draw_fourier(6, share, rng)
    spectra, expected = np.fft.fft2(images), images.copy()
    for row, partner, weight in zip(change.rows[:-1], change.rows[1:], change.arguments[0], strict=True):
        amplitude = (1 - weight) * np.abs(spectra[row]) + weight * np.abs(spectra[partner])
        expected[row] = np.fft.ifft2(amplitude * np.exp(1j * np.angle(spectra[row]))).real.clip(0, 1)
    assert (expected != images).any((1, 2, 3)).sum() == 6 * share
    np.testing.assert_allclose(changed(images, change), expected, atol=1e-5)


def test_randconv_blends_each_image_with_its_own_convolution(rng):
    images, change = rng.standard_normal((8, 3, 11, 11)), draw_randconv(8, 0.75, rng)
    expected = images.copy()
    for row, kernel, weight in zip(change.rows, *change.arguments, strict=True):
        around = np.pad(images[row], [(0, 0), (3, 3), (3, 3)])
        convolved = np.concatenate([correlate(around, taps, "valid") for taps in kernel])
        expected[row] = (1 - weight) * images[row] + weight * convolved
    np.testing.assert_allclose(changed(images, change), expected, atol=1e-5)


def test_random_kernels_and_weights_have_the_stated_distributions(rng):
    kernels, weights = draw_randconv(800, 1, rng).arguments
    sizes = np.sqrt((kernels != 0).sum((1, 2, 3, 4)) / 9)
    assert set(sizes) == {1, 3, 5, 7} and min(Counter(sizes).values()) > 160
    assert ((kernels != 0) == (kernels != 0)[..., ::-1, ::-1]).all()
    for size in set(sizes):
        taps = kernels[sizes == size]
        assert kstest(taps[taps != 0] * np.sqrt(3 * size**2), "norm").pvalue > 0.001
    for drawn in (weights, draw_fourier(800, 1, rng).arguments[0]):
        assert kstest(drawn.ravel(), "uniform").pvalue > 0.001


def test_a_share_is_met_on_average_and_no_image_is_its_own_partner(rng):
    draws = [draw_rows(5, 0.3, rng, partners=True) for _ in range(2000)]
    assert {len(rows) - 1 for rows in draws} == {1, 2} and all(len(set(rows)) == len(rows) for rows in draws)
    assert np.bincount(np.concatenate([rows[:-1] for rows in draws])) / 2000 == pytest.approx([0.3] * 5, abs=0.035)


def test_trivial_augment_has_torchvisions_operations_and_strengths(rng):
    size, oracle = 48, Wide()
    image = (rng.integers(20, 230, (3, size, size)) + rng.uniform(0.3, 0.45)) / 255  # on no threshold
    space = TrivialAugmentWide()._augmentation_space(LEVELS)
    for name, (theirs, (magnitudes, signed)) in zip(OPERATIONS, space.items(), strict=True):
        if name == "equalize":
            continue
        for level in (-30, -11, 0, 4, 19, 30):
            magnitude = float(magnitudes[abs(level)]) if magnitudes.ndim else 0
            magnitude *= np.sign(level) if signed else 1 / 255 if name == "solarize" else 1
            expected = oracle._apply_image_or_video_transform(
                torch.tensor(image), theirs, magnitude, InterpolationMode.BILINEAR, oracle._fill
            )
            changes = trivial_changes(np.array([0]), np.array([name]), np.array([level / 30]), size)
            np.testing.assert_allclose(
                changed(image[None], *changes)[0], expected, atol=1e-4, err_msg=f"{name} {level}"
            )


@pytest.mark.parametrize("function", ["equalize", "autocontrast"])
def test_histogram_operations_agree_with_pillow_on_flat_and_skewed_channels(rng, function):
    skewed, white = 40 + 150 * rng.random((40, 40)) ** 3, np.where(rng.random((40, 40)) < 0.1, 30, 255)
    pixels = np.stack([skewed, white, np.full((40, 40), 77)], axis=-1).astype(np.uint8)
    found = getattr(color, function)(torch.from_numpy(pixels).permute(2, 0, 1)[None] / 255)[0].permute(1, 2, 0)
    expected = np.array(getattr(ImageOps, function)(Image.fromarray(pixels)))
    np.testing.assert_allclose(255 * found, expected, atol=1e-3 if function == "equalize" else 1.001)


def test_trivial_augment_gives_an_image_one_operation_and_each_as_often(rng):
    changes = list(draw_trivial(14_000, 0.5, 32, rng))
    rows = np.concatenate([change.rows for change in changes])
    assert len(set(rows)) == len(rows)
    for change in changes:
        assert len(change.rows) == pytest.approx(2500 if change.function is warp else 500, rel=0.15)
