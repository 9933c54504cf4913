"""Every way to store an image gives the pixels that were meant."""

import json

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image

from sagnet_rp import load_model, report, train
from sagnet_rp.errors import UserError
from sagnet_rp.files.images import image_size, read_image

VALUES = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint16)
TURNS = {1: lambda a: a, 2: np.fliplr, 3: lambda a: a[::-1, ::-1], 4: np.flipud, 5: lambda a: a.swapaxes(0, 1)}
TURNS |= {6: lambda a: np.rot90(a, -1), 7: lambda a: a.swapaxes(0, 1)[::-1, ::-1], 8: np.rot90}


@pytest.mark.parametrize("number", TURNS)
@pytest.mark.parametrize("kind", ["png", "webp", "tiff", "deep.tiff"])
def test_every_orientation_is_applied(tmp_path, number, kind):
    path, exif = tmp_path / f"image.{kind}", Image.Exif()
    exif[0x112] = number
    if kind == "deep.tiff":
        tifffile.imwrite(path, VALUES * 257, photometric="rgb", extratags=[(0x112, "H", 1, number)])
    else:
        Image.fromarray(VALUES.astype(np.uint8)).save(path, exif=exif, lossless=True)
    assert np.array_equal(read_image(path), TURNS[number](VALUES)) and image_size(path) == read_image(path).size


@pytest.mark.parametrize("value_range", [None, (0, 4095)])
@pytest.mark.parametrize("kind", ["planes", "lzw", "white is zero", "big-endian", "png", "alpha png", "ppm", "pgm"])
def test_deep_files(tmp_path, kind, value_range):
    top = 4095 if value_range or kind in ("ppm", "pgm") else 65535
    path, values, is_grey = (
        tmp_path / "image",
        np.rint(VALUES / 255 * top).astype(np.uint16),
        kind in ("white is zero", "pgm", "alpha png"),
    )
    grey = values[..., 0]
    if kind in ("ppm", "pgm"):
        path.write_bytes(f"P{6 - is_grey} 8 6 {top}\n".encode() + (grey if is_grey else values).astype(">u2").tobytes())
    elif "png" in kind:
        path.write_bytes(imagecodecs.png_encode(np.dstack([grey, 0 * grey + 65535]) if is_grey else values))
    elif kind == "planes":
        tifffile.imwrite(path, values.transpose(2, 0, 1), photometric="rgb", planarconfig="separate")
    elif is_grey:
        tifffile.imwrite(path, top - grey, photometric="miniswhite")
    else:
        tifffile.imwrite(
            path, values, photometric="rgb", **({"compression": "lzw"} if kind == "lzw" else {"byteorder": ">"})
        )
    assert np.array_equal(read_image(path, value_range), VALUES[..., [0, 0, 0]] if is_grey else VALUES)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_stack_is_refused_and_a_thumbnail_is_none(tmp_path, dtype):
    tifffile.imwrite(path := tmp_path / "scan.tif", np.zeros((5, 8, 8), dtype), photometric="minisblack")
    with pytest.raises(UserError, match=r"scan\.tif: it is a stack of 5 pages"):
        read_image(path)
    for side in (8, 4):
        tifffile.imwrite(tmp_path / "small.tif", np.zeros((side, side), dtype), append=True)
    assert read_image(tmp_path / "small.tif").size == (8, 8)


def test_heic_is_read_and_other_images_are_counted(cli, make_pictures, tiny_run, tmp_path):
    folder = make_pictures(tmp_path / "data") / "art/cat"
    pillow_heif.from_pillow(Image.new("RGB", (64, 48), (200, 30, 30))).save(folder / "IMG_1.HEIC")
    (folder / "IMG_2.CR2").write_bytes(b"raw")
    (folder / "no suffix").write_bytes((folder / "0.png").read_bytes())
    (folder / "notes").write_text("no image")
    assert np.abs(np.array(read_image(folder / "IMG_1.HEIC"), int) - (200, 30, 30)).max() < 5
    found = cli("data", "check", tmp_path / "data", "--sheet", tmp_path / "s.png", "--json").json
    labelled = cli("predict", tiny_run, folder, "--json")
    assert found["counts"]["art"]["cat"] == len(json.loads(labelled.out)["predictions"]) == 8
    assert "2 in all" in json.dumps(found["warnings"]) and "2 in all" in labelled.err


def deepen(root, bits):
    for path in root.rglob("*.png"):
        values = np.array(Image.open(path), np.uint16) << bits[path.parts[-3]] - 8
        path.write_bytes(imagecodecs.png_encode(values))


def test_the_range_comes_from_the_training_images(tiny, make_pictures, tmp_path):
    deepen(root := make_pictures(tmp_path / "data"), {"art": 10, "photo": 10, "sketch": 11})
    runs = [
        train("probe", tiny, data={"root": root, "target": name}, out=tmp_path / name) for name in ("sketch", "art")
    ]
    assert [load_model(run).preprocessing.value_range for run in runs] == [(0, 1023), (0, 2047)]
    assert load_model(runs[0]).preprocessing.pixels(root / "art/cat/0.png").max() > 150
    assert len(report(*runs).tables[0].rows) == 1
    assert train(tmp_path / "sketch/config.yaml", out=tmp_path / "sketch").finished == runs[0].finished


def test_sources_of_other_depths_are_refused(tiny, make_pictures, tmp_path):
    deepen(root := make_pictures(tmp_path / "data"), {"art": 10, "photo": 16, "sketch": 16})
    with pytest.raises(UserError, match="10 in art; 16 in photo"):
        train(tiny, data={"root": root}, out=tmp_path / "run")
