import os
import shutil
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image

from sagnet_rp.datasets.folders import find_dataset
from sagnet_rp.datasets.splits import make_split
from sagnet_rp.errors import UserError
from sagnet_rp.loading.batches import Sampler, TrainingBatches
from sagnet_rp.loading.preprocessing import Preprocessing
from sagnet_rp.loading.store import DeviceStore, ImageStore
from sagnet_rp.runs.config import run_settings
from sagnet_rp.settings.data import DataSettings
from sagnet_rp.training.plan import RunPlan

CPU = torch.device("cpu")


@pytest.fixture
def root(pictures, tmp_path):
    return shutil.copytree(pictures, tmp_path / "data")


def batches_of(root, **changes):
    settings, data = DataSettings(**{"target": "sketch", "size": 32, "per_domain": 6} | changes), find_dataset(root)
    return TrainingBatches(make_split(data, settings), settings, Preprocessing(32, 1, (0,) * 3, (1,) * 3), 0)


def turned(path, pixels, orientation):
    """Stores `pixels` so that they are upright only after their EXIF rotation."""
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(np.rot90(pixels, {3: 2, 6: 1, 8: -1}[orientation])).save(path, exif=exif, lossless=True)


def finished(batches, number=0):
    return batches.finish(batches[number], CPU)


def test_cached_streamed_and_device_batches_agree_on_mixed_sizes_and_modes(root):
    picture = Image.open(root / "art/cat/0.png")
    for n, (mode, size) in enumerate({"L": (700, 300), "P": (9, 40), "RGBA": (33, 32), "1": (64, 64)}.items()):
        picture.resize(size).convert(mode).save(root / f"art/cat/{n}.png")
    picture.convert("CMYK").save(root / "art/dog/cmyk.JPG")
    turned(root / "art/owl/phone.jpg", np.array(picture.resize((300, 500))), 6)
    cached, streamed = batches_of(root, cache="disk"), batches_of(root, cache="auto", cache_limit_gb=1e-6, workers=1)
    assert cached.stores[0].pixels is not None and streamed.stores[0].pixels is None
    assert {(256, 597), (426, 256), (40, 9)} < {tuple(shape) for shape in cached.stores[0].shapes}
    resident = batches_of(root, cache="disk")
    resident.on_device = DeviceStore(resident.stores, CPU)
    first, *others = (
        [kind.finish(raw, CPU) for raw in kind.loader(range(4), CPU)] for kind in (cached, streamed, resident)
    )
    torch.testing.assert_close(others, [first, first], rtol=0, atol=0)


def test_a_wide_and_a_tall_image_do_not_pad_the_others(root):
    def sent():
        return batches_of(root, per_domain=21)[0].packed.buffer.nbytes

    for path in root.glob("[ap]*/*/*"):
        Image.new("RGB", (340, 256)).save(path)
    before = sent()
    for n in range(2):
        Image.new("RGB", (1024, 256)).save(root / f"art/cat/{n}.png")
        Image.new("RGB", (256, 1024)).save(root / f"art/dog/{n}.png")
    assert before < sent() < 1.3 * before


@pytest.mark.parametrize("configs, sees_edges", [(["custom"], True), (["custom", "domainbed"], False)])
def test_training_sees_the_edges_of_a_wide_image_that_evaluation_sees(root, configs, sees_edges):
    pixels = np.zeros((40, 100, 3), np.uint8)
    pixels[:, :4] = pixels[:, -4:] = 255
    for path in root.glob("*/*/*"):
        Image.fromarray(pixels).save(path)
    data = run_settings(configs).data
    batch = finished(batches_of(root, augment=data.augment, eval_crop=data.eval_crop, split=data.split, per_domain=30))
    share = (batch.images.amax((1, 2, 3)) > 0.3).float().mean()
    assert share > 0.5 if sees_edges else share == 0


@pytest.mark.parametrize("name", ["fourier", "trivial", "randconv"])
def test_a_further_augmentation_is_a_function_of_the_number_and_leaves_the_other_images(pictures, name):
    plain, batches = batches_of(pictures), batches_of(pictures, augment={name: 0.5})
    first, other, again = (finished(batches, number).images for number in (3, 4, 3))
    assert torch.equal(first, again) and not torch.equal(first, other)
    assert 4 <= (first != finished(plain, 3).images).flatten(1).any(1).sum() <= 6


def test_images_grow_during_a_run_only(pictures):
    batches = batches_of(pictures, size=100, augment={"start_size": 32, "full_size_from": 0.6})
    sizes = [batches.finish(raw, CPU).images.shape[2:] for raw in batches.loader(range(1, 8), CPU, length=10)]
    assert sizes == [(side, side) for side in (32, 64, 64, 96, 96, 100, 100)]
    assert finished(batches).images.shape[2:] == (100, 100)  # as an average's batch-norm statistics need
    with pytest.raises(UserError, match=r"start_size must be at most data\.size"):
        batches_of(pictures, augment={"start_size": 64})


@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda data: data[:-9], lambda data: data[:-8] + bytes([9] + [0] * 7)]
)
def test_damaged_shapes_are_measured_again(root, damage):
    before = batches_of(root)
    file = before.stores[0].folder / "shapes.npy"
    whole = file.read_bytes()
    file.write_bytes(damage(whole))
    torch.testing.assert_close(finished(batches_of(root)), finished(before), rtol=0, atol=0)
    assert file.read_bytes() == whole


def test_streaming_needs_no_writable_home(root, tmp_path, monkeypatch):
    expected = finished(batches_of(root))
    (tmp_path / "file").touch()
    monkeypatch.setenv("SAGNET_RP_HOME", str(tmp_path / "file" / "home"))  # which not even root can write to
    torch.testing.assert_close(finished(batches_of(root, cache="none")), expected, rtol=0, atol=0)
    with pytest.raises(UserError, match=r"file/home \(Not a directory\).*--data.cache none"):
        batches_of(root)


def test_the_cache_is_kept_apart_for_another_value_range(root):
    for path in root.glob("*/*/*"):
        Image.fromarray(np.full((32, 32), 4095, np.uint16)).save(path)
    assert [int(batches_of(root, value_range=given).stores[0][0].max()) for given in (None, (0, 4095))] == [16, 255]


def test_an_added_image_leaves_no_second_copy_of_its_domain(root):
    def copies():
        store = ImageStore(find_dataset(root).by_domain["art"], 256)
        store.cache()
        return len([*store.folder.parents[1].rglob("pixels.uint8")])

    before = copies()
    Image.new("RGB", (32, 32), "red").save(root / "art/cat/new.png")
    assert copies() == before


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
def test_a_broken_image_is_named_before_training(root, tiny, cache, domain):
    path = root / domain / "dog/3.png"
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(UserError, match=f"{domain}/dog/3.png: cannot read"):
        RunPlan.make(run_settings([tiny], {"data.root": root, "data.cache": cache}))


def test_sources_have_equal_shares_and_a_missing_class_shifts_no_label(root):
    shutil.rmtree(root / "art/cat")
    for path in root.glob("*/owl/*"):
        Image.new("RGB", (32, 32)).save(path)
    batch = finished(batches_of(root, per_domain=12))
    assert batch.domains.tolist() == [0] * 12 + [1] * 12
    assert set(batch.labels[:12].tolist()) == {1, 2}
    assert torch.equal(batch.images.flatten(1).sum(1) == 0, batch.labels == 2)


def test_a_single_source_fills_the_whole_batch(root):
    assert len(finished(batches_of(root, sources="art")).labels) == 18


def test_a_pass_shows_each_image_once_and_balanced_sampling_evens_the_classes():
    labels = np.repeat([0, 2, 5], [90, 9, 1])
    passes = np.concatenate([Sampler(labels, False, 0).draw(n, 8) for n in range(25)]).reshape(2, 100)
    assert (np.sort(passes) == np.arange(100)).all() and (passes[0] != passes[1]).any()
    drawn = np.concatenate([Sampler(labels, True, 0).draw(n, 30) for n in range(100)])
    assert all(900 < count < 1100 for count in Counter(labels[drawn]).values()) and len(set(drawn)) == 100
