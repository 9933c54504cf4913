import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ks_2samp
from torchvision.transforms import RandomResizedCrop
from torchvision.transforms.v2 import functional as tv

from sagnet_rp.data.augment import SKIP, augment, draw_plan
from sagnet_rp.settings.augment import AugmentSettings

TORCHVISION = [
    tv.adjust_brightness,
    tv.adjust_contrast,
    tv.adjust_saturation,
    tv.adjust_hue,
    lambda image, _: tv.rgb_to_grayscale(image, 3),
    lambda image, _: tv.solarize(image, 0.5),
    lambda image, _: tv.invert(image),
    lambda image, bits: tv.posterize(image, int(bits)),
]
NOTHING = {"crop_scale": (1, 1), "flip": 0, "brightness": 0, "contrast": 0, "saturation": 0, "hue": 0}


def one_by_one(pixels, plan, size):
    for image, box, flip, order, amounts in zip(pixels, plan.boxes, plan.flips, plan.order, plan.amounts, strict=True):
        image = tv.resized_crop(image.permute(2, 0, 1).double() / 255, *box.tolist(), [size, size], antialias=True)
        image = tv.horizontal_flip(image) if flip else image
        for index in order[order != SKIP]:
            image = TORCHVISION[index](image, float(amounts[index]))
        yield image


def noise(count, height, width):
    return torch.randint(256, (count, height, width, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


@given(seed=st.integers(0, 999), size=st.sampled_from([16, 33, 64]))
def test_a_batch_of_mixed_sizes_agrees_with_torchvision(seed, size):
    rng, pixels = np.random.default_rng(seed), noise(6, 60, 70)
    settings = AugmentSettings(crop_scale=(0.1, 1), grayscale=0.3, solarize=0.3, invert=0.3)
    plan = draw_plan(rng.integers(9, [61, 71], (6, 2)), settings, rng)
    expected = torch.stack([*one_by_one(pixels, plan, size)])
    torch.testing.assert_close(augment(pixels, plan, size).double(), expected, rtol=0, atol=1e-4)


def test_posterize_agrees_with_torchvision():
    pixels = noise(12, 16, 16)
    plan = draw_plan(np.full((12, 2), 16), AugmentSettings(**NOTHING, posterize=1), np.random.default_rng(0))
    assert set(plan.amounts[:, -1]) == {1, 2, 3}
    torch.testing.assert_close(augment(pixels, plan, 16).double(), torch.stack([*one_by_one(pixels, plan, 16)]))


def test_every_augmentation_can_be_turned_off():
    pixels = noise(4, 16, 16)
    plan = draw_plan(np.full((4, 2), 16), AugmentSettings(**NOTHING), np.random.default_rng(0))
    torch.testing.assert_close(augment(pixels, plan, 16), pixels.permute(0, 3, 1, 2) / 255)


@pytest.mark.parametrize("shape", [(227, 227), (100, 180), (20, 400)])
def test_crops_have_torchvisions_distribution(shape):
    settings = AugmentSettings()
    ours = draw_plan(np.tile(shape, (1500, 1)), settings, np.random.default_rng(0)).boxes
    torch.manual_seed(0)
    image = torch.empty(3, *shape)
    theirs = [RandomResizedCrop.get_params(image, settings.crop_scale, settings.crop_ratio) for _ in range(1500)]
    assert ks_2samp(ours, theirs, method="asymp").pvalue.min() > 0.001
