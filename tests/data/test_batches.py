import os
import shutil
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image

from sagnet_rp.data.batches import TrainingBatches
from sagnet_rp.data.images import image_size, read_image
from sagnet_rp.data.layouts import find_dataset
from sagnet_rp.data.preprocessing import Preprocessing
from sagnet_rp.data.sampling import Sampler
from sagnet_rp.data.splits import make_split
from sagnet_rp.data.store import ImageStore
from sagnet_rp.errors import UserError
from sagnet_rp.settings.data import DataSettings

CPU = torch.device("cpu")


@pytest.fixture
def root(pictures, tmp_path):
    return shutil.copytree(pictures, tmp_path / "data")


def batches_of(root, **changes):
    settings, data = DataSettings(**{"target": "sketch", "size": 32, "per_domain": 6} | changes), find_dataset(root)
    return TrainingBatches(data, make_split(data, settings), settings, Preprocessing(32, 1, (0,) * 3, (1,) * 3), 0)


def turned(path, pixels, orientation):
    """Stores `pixels` so that they are upright only after their EXIF rotation."""
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(np.rot90(pixels, {3: 2, 6: 1, 8: -1}[orientation])).save(path, exif=exif, lossless=True)


@pytest.mark.parametrize("suffix", ["png", "webp", "tiff"])
@pytest.mark.parametrize("orientation", [3, 6, 8])
def test_a_phones_rotation_is_applied(tmp_path, suffix, orientation):
    pixels = np.random.default_rng(0).integers(256, size=(5, 8, 3), dtype=np.uint8)
    turned(path := tmp_path / f"a.{suffix}", pixels, orientation)
    assert image_size(path) == (8, 5) and np.array_equal(read_image(path), pixels)


@pytest.mark.parametrize("suffix", ["png", "tiff", "pgm"])
def test_sixteen_bits_are_scaled_not_clipped(tmp_path, suffix):
    Image.fromarray(np.array([[0, 257, 25700, 65535]], np.uint16)).save(tmp_path / f"a.{suffix}")
    assert np.array(read_image(tmp_path / f"a.{suffix}"))[0, :, 1].tolist() == [0, 1, 100, 255]


def test_cached_and_streamed_batches_agree_on_mixed_sizes_and_modes(root):
    picture = Image.open(root / "art/cat/0.png")
    for n, (mode, size) in enumerate({"L": (700, 300), "P": (9, 40), "RGBA": (33, 32), "1": (64, 64)}.items()):
        picture.resize(size).convert(mode).save(root / f"art/cat/{n}.png")
    picture.convert("CMYK").save(root / "art/dog/cmyk.JPG")
    turned(root / "art/owl/phone.jpg", np.array(picture.resize((300, 500))), 6)
    cached, streamed = batches_of(root, cache="disk"), batches_of(root, cache="auto", cache_limit_gb=1e-6, workers=1)
    assert cached.stores[0].pixels is not None and streamed.stores[0].pixels is None
    assert {(256, 597), (426, 256), (40, 9)} < {tuple(shape) for shape in cached.stores[0].shapes}
    for first, second in zip(cached.loader(range(4), CPU), streamed.loader(range(4), CPU), strict=True):
        torch.testing.assert_close(cached.finish(first, CPU), streamed.finish(second, CPU), rtol=0, atol=0)


def test_a_changed_file_invalidates_the_cache(root):
    def first_pixel():
        store = ImageStore(find_dataset(root).by_domain["art"], 256)
        store.cache()
        return store[0][0, 0].tolist(), len([*store.folder.parent.glob("*/")])

    path = root / "art/cat/0.bmp"
    Image.new("RGB", (32, 32), "red").save(path)
    before = path.stat()
    assert first_pixel() == ([255, 0, 0], 1)
    Image.new("RGB", (32, 32), "blue").save(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))  # the same size and date, as after `cp -p`
    assert first_pixel() == ([0, 0, 255], 1)


@pytest.mark.parametrize("cache", ["disk", "none"])
@pytest.mark.parametrize("domain", ["art", "sketch"])
def test_a_broken_image_is_named_before_training(root, cache, domain):
    path = root / domain / "dog/3.png"
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(UserError, match=f"{domain}/dog/3.png: cannot read"):
        batches_of(root, cache=cache)


def test_sources_have_equal_shares_and_a_missing_class_shifts_no_label(root):
    shutil.rmtree(root / "art/cat")
    for path in root.glob("*/owl/*"):
        Image.new("RGB", (32, 32)).save(path)
    batch = batches_of(root, per_domain=12)[0]
    assert batch.domains.tolist() == [0] * 12 + [1] * 12
    assert set(batch.labels[:12].tolist()) == {1, 2}
    assert torch.equal(batch.images.flatten(1).sum(1) == 0, batch.labels == 2)


def test_a_single_source_fills_the_whole_batch(root):
    assert len(batches_of(root, sources="art")[0].labels) == 18


def test_a_pass_shows_each_image_once_and_balanced_sampling_evens_the_classes():
    labels = np.repeat([0, 2, 5], [90, 9, 1])
    passes = np.concatenate([Sampler(labels, False, 0).draw(n, 8) for n in range(25)]).reshape(2, 100)
    assert (np.sort(passes) == np.arange(100)).all() and (passes[0] != passes[1]).any()
    drawn = np.concatenate([Sampler(labels, True, 0).draw(n, 30) for n in range(100)])
    assert all(900 < count < 1100 for count in Counter(labels[drawn]).values()) and len(set(drawn)) == 100
