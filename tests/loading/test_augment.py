import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ks_2samp
from torchvision.transforms import RandomResizedCrop
from torchvision.transforms.v2 import functional as tv

from sagnet_rp.loading.augment.basic import (
    SKIP,
    Crops,
    augment_at_once,
    augment_in_pieces,
    axes,
    draw_boxes,
    draw_plan,
    merged_colours,
    padded,
    similar_shapes,
)
from sagnet_rp.loading.augment.changes import PackedArrays
from sagnet_rp.settings.data import AugmentSettings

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


def one_by_one(images, plan, size):
    for pixels, box, flip, order, amounts in zip(images, plan.boxes, plan.flips, plan.order, plan.amounts, strict=True):
        image = tv.resized_crop(tv.to_image(pixels).double() / 255, *box.tolist(), [size, size], antialias=True)
        image = tv.horizontal_flip(image) if flip else image
        for index in order[order != SKIP]:
            image = TORCHVISION[index](image, float(amounts[index]))
        yield image


def both_routes(images, plan, size):
    shapes = np.array([image.shape[:2] for image in images])
    groups = [
        Crops(
            rows,
            padded([images[n] for n in rows]),
            *axes(plan.boxes[rows], plan.flips[rows], shapes[rows].max(0), size),
        )
        for rows in similar_shapes(shapes, 24)
    ]
    groups, colours = PackedArrays((groups, merged_colours(plan))).open(torch.device("cpu"))
    return augment_in_pieces(groups, plan, size), augment_at_once(groups, colours)


def noise(shapes):
    rng = np.random.default_rng(0)
    return [rng.integers(256, size=(*shape, 3), dtype=np.uint8) for shape in shapes]


@given(
    seed=st.integers(0, 999),
    size=st.sampled_from([16, 33, 64]),
    off=st.sets(st.sampled_from(["brightness", "contrast", "saturation", "hue"]), max_size=2),
)
def test_a_batch_of_mixed_sizes_agrees_with_torchvision(seed, size, off):
    rng = np.random.default_rng(seed)
    shapes = rng.integers(9, [61, 71], (6, 2))
    settings = AugmentSettings(crop_scale=(0.1, 1), grayscale=0.3, solarize=0.3, invert=0.3, **dict.fromkeys(off, 0))
    images, plan = noise(shapes), draw_plan(shapes, settings, rng)
    expected = torch.stack([*one_by_one(images, plan, size)])
    for found in both_routes(images, plan, size):
        torch.testing.assert_close(found.double(), expected, rtol=0, atol=1e-4)


def test_posterize_agrees_with_torchvision():
    shapes = np.full((12, 2), 16)
    plan = draw_plan(shapes, AugmentSettings(**NOTHING, posterize=1), np.random.default_rng(0))
    assert set(plan.amounts[:, -1]) == {1, 2, 3}
    for found in both_routes(noise(shapes), plan, 16):
        torch.testing.assert_close(found.double(), torch.stack([*one_by_one(noise(shapes), plan, 16)]))


def test_every_augmentation_can_be_turned_off():
    shapes = np.full((4, 2), 16)
    plan = draw_plan(shapes, AugmentSettings(**NOTHING), np.random.default_rng(0))
    for found in both_routes(noise(shapes), plan, 16):
        torch.testing.assert_close(found, torch.from_numpy(np.stack(noise(shapes))).permute(0, 3, 1, 2) / 255)


@pytest.mark.parametrize("shape", [(227, 227), (100, 180), (20, 400)])
def test_crops_have_torchvisions_distribution(shape):
    settings = AugmentSettings()
    ours = draw_plan(np.tile(shape, (1500, 1)), settings, np.random.default_rng(0)).boxes
    torch.manual_seed(0)
    image = torch.empty(3, *shape)
    theirs = [RandomResizedCrop.get_params(image, settings.crop_scale, settings.crop_ratio) for _ in range(1500)]
    assert ks_2samp(ours, theirs, method="asymp").pvalue.min() > 0.001


@pytest.mark.parametrize("shape", [(900, 1600), (1600, 900), (300, 6000)])
@pytest.mark.parametrize("ratio", [(3 / 4, 4 / 3), (2, 3)])
def test_crops_of_a_squashed_image_are_those_of_a_square_one(shape, ratio):
    def shares(shape, squashed):
        settings = AugmentSettings(crop_scale=(0.8, 1), crop_ratio=ratio)
        return draw_boxes(np.tile(shape, (500, 1)), settings, np.random.default_rng(0), squashed) / np.tile(shape, 2)

    square = shares((1000, 1000), False)
    assert np.array_equal(shares((1000, 1000), True), square)
    assert (
        np.abs(np.quantile(shares(shape, True), [0.1, 0.5, 0.9], 0) - np.quantile(square, [0.1, 0.5, 0.9], 0)).max()
        < 0.02
    )
