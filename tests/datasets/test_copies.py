"""Copies and frames are linked, and different parts on one fixture are not."""

import io
from itertools import count

import numpy as np
import pytest
from PIL import Image, ImageDraw

from sagnet_rp.datasets.copies import Identity, copy_sets, thumbnails

NUMBERS = count()


def identity(image):
    name = str(next(NUMBERS))
    return Identity(name, name, *thumbnails(image))


def scene(seed, side=256):
    cells = np.random.default_rng(seed).integers(0, 256, (6, 6, 3), np.uint8)
    return Image.fromarray(cells).resize((side, side), Image.Resampling.BICUBIC)


def frame(image, rng, shift=0, noise=3):
    pixels = np.roll(np.array(image), shift, 1) if shift else np.array(image)
    pixels[:, :shift] = np.array(image)[:, :shift]
    return Image.fromarray((pixels + rng.normal(rng.normal(), noise, pixels.shape)).clip(0, 255).astype(np.uint8))


def recompressed(image, quality=70):
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file)


def part(rng, side, scratch=None):
    image = scene(0, side)
    draw = ImageDraw.Draw(image)
    draw.ellipse([0.3 * side, 0.3 * side, 0.7 * side, 0.7 * side], fill=(150, 150, 155))
    if scratch is not None:
        x, y = side * (0.4 + 0.03 * (scratch % 6)), side * (0.38 + 0.07 * (scratch // 6))
        draw.line([x, y, x + 0.01 * side, y + 0.04 * side], fill=(70, 70, 70), width=1 + side // 200)
    return frame(image, rng, noise=2)


@pytest.mark.parametrize("frames", [5, 12, 40])
def test_each_clip_is_one_set_with_its_copies(frames):
    rng = np.random.default_rng(0)
    clips = [[frame(scene(clip), rng, shift=n // 2) for n in range(frames)] for clip in range(3)]
    images = [image for clip in clips for one in clip for image in (one, recompressed(one.resize((200, 200))))]
    assert copy_sets([*map(identity, images)]) == [clip for clip in range(3) for _ in range(2 * frames)]


@pytest.mark.parametrize("side", [128, 256, 512])
@pytest.mark.parametrize("parts", [1, 24])
def test_parts_on_a_fixture_are_distinct_and_their_copies_are_found(side, parts):
    rng = np.random.default_rng(0)
    images = [part(rng, side), *(part(rng, side, scratch) for scratch in range(parts))]
    copies = [recompressed(image, 85) for image in images]
    assert copy_sets([*map(identity, images + copies)]) == 2 * [*range(len(images))]


def test_parts_of_another_colour_are_distinct():
    images = [scene(0), scene(0)]
    for image, colour in zip(images, [(180, 90, 90), (90, 135, 90)], strict=True):
        ImageDraw.Draw(image).rectangle([120, 120, 140, 140], fill=colour)
    assert copy_sets([*map(identity, images)]) == [0, 1]


def test_a_record_without_a_large_thumbnail_still_finds_a_copy():
    old = identity(scene(1))._replace(detail="")
    assert copy_sets([old, identity(recompressed(scene(1))), identity(scene(2))]) == [0, 0, 1]


def test_real_copies_are_found_and_real_images_stay_apart(shared):
    files = sorted((shared / "data/pacs/kfold").glob("*/*/*"))[::60]
    files += sorted((shared / "data/digits").glob("*/*/*"))[::20]
    images = [Image.open(file).convert("RGB") for file in files]
    originals = [*map(identity, images)]
    assert len({*copy_sets(originals)}) == len(images)
    for change in (recompressed, lambda image: image.resize((3 * image.width // 4, 3 * image.height // 4))):
        numbers = np.reshape(copy_sets([*originals, *(identity(change(image)) for image in images)]), (2, -1))
        assert (numbers[0] == numbers[1]).mean() > 0.97
