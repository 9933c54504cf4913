"""Files and folders as scanners, editors, file servers and public datasets leave them."""

import io
import struct
import sys

import imagecodecs
import numpy as np
import pillow_heif
import pydicom
import pytest
import tifffile
from PIL import Image, ImageCms

from sagnet_rp.datasets.folders import find_dataset
from sagnet_rp.datasets.labels import class_of
from sagnet_rp.errors import UserError
from sagnet_rp.files import deep_formats
from sagnet_rp.files.depth import BRIGHTEST
from sagnet_rp.files.images import image_size, read_image
from sagnet_rp.settings.data import Columns

RAMP = np.tile(np.linspace(0, 1, 64), (48, 1))


def heic(values, bits):
    content, mode = io.BytesIO(), f"RGB;{bits}"
    pillow_heif.from_bytes(mode, values.shape[1::-1], values.tobytes()).save(content, quality=-1, chroma=444)
    return content.getvalue()


ENCODERS = {
    "jp2": lambda values, bits: imagecodecs.jpeg2k_encode(values, bitspersample=bits, reversible=True),
    "j2k": lambda values, bits: imagecodecs.jpeg2k_encode(values, codecformat="j2k", bitspersample=bits),
    "avif": lambda values, bits: imagecodecs.avif_encode(values, 100, bitspersample=bits),
    "jpg": lambda values, bits: imagecodecs.jpeg8_encode(values, 100, bitspersample=bits),
    "heic": heic,
}


@pytest.mark.parametrize(("kind", "bits"), [*((kind, 12) for kind in ENCODERS), ("jp2", 16), ("avif", 10)])
def test_deep_formats_keep_white_and_follow_the_range(tmp_path, kind, bits):
    top = 2**bits - 1
    values = np.rint(np.dstack([RAMP] * 3) * top).astype(np.uint16)
    (path := tmp_path / f"scan.{kind}").write_bytes(ENCODERS[kind](values, bits))
    assert image_size(path) == (64, 48) and read_image(path).info[BRIGHTEST] >= top - 4
    assert np.abs(np.array(read_image(path))[..., 1] - 255 * RAMP).max() < 1.5
    assert np.abs(np.array(read_image(path, (0, top / 2)))[..., 1] - (510 * RAMP).clip(max=255)).max() < 2


def test_heic_without_its_extra_names_the_file_and_the_command(tmp_path, monkeypatch):
    pillow_heif.from_pillow(Image.new("RGB", (64, 48))).save(path := tmp_path / "photo.jpg")
    deep_formats._pillow_heif.cache_clear()
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "pillow_heif", None)
        with pytest.raises(UserError, match=r"photo\.jpg.*sagnet-rp\[heic\]"):
            read_image(path)
    monkeypatch.setattr(pillow_heif, "libheif_version", lambda: "1.23.0")
    with pytest.raises(UserError, match="not safe"):
        read_image(path)


def linear_profile():
    """sRGB's profile, with a straight line for each tone curve."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    start = struct.unpack_from(">I", profile, profile.index(b"rTRC") + 4)[0]
    profile[start : start + 12] = b"curv" + bytes(8)
    return bytes(profile)


@pytest.mark.parametrize("kind", ["png", "jpg", "tif", "webp", "alpha.png", "deep.tif"])
def test_a_colour_profile_is_applied(tmp_path, kind):
    path, linear = tmp_path / f"image.{kind}", np.full((8, 8, 3), (128, 50, 200), np.uint8)
    if kind == "deep.tif":
        tifffile.imwrite(path, linear.astype(np.uint16) * 257, photometric="rgb", iccprofile=linear_profile())
    else:
        image = Image.fromarray(linear).convert("RGBA" if "alpha" in kind else "RGB")
        image.save(path, icc_profile=linear_profile(), **{"lossless": True} if kind == "webp" else {})
    expected = 255 * (1.055 * (linear / 255) ** (1 / 2.4) - 0.055)
    assert np.abs(np.array(read_image(path)) - expected).max() < 2.5


@pytest.mark.parametrize("profile", [b"damaged", ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()])
def test_an_srgb_or_damaged_profile_changes_no_pixel(tmp_path, profile):
    pixels = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "image.png", icc_profile=profile)
    assert np.array_equal(read_image(tmp_path / "image.png"), pixels)


@pytest.mark.parametrize("compression", ["jpeg2000", "webp", "zstd", "jpegxl"])
def test_tiffs_of_any_compression(tmp_path, compression):
    pixels = np.rint(np.dstack([255 * RAMP] * 3)).astype(np.uint8)
    tifffile.imwrite(path := tmp_path / "tile.tif", pixels, photometric="rgb", compression=compression)
    assert np.abs(np.array(read_image(path, (0, 4095)), int) - pixels).max() <= 3


@pytest.mark.parametrize("gap", ["nan", "-9999", "-3.4028235e+38", "mask"])
def test_the_gaps_of_a_geotiff_are_white(tmp_path, gap):
    path, values = tmp_path / "tile.tif", RAMP.astype(np.float32)
    values[:5] = 0 if gap == "mask" else float(gap)
    tifffile.imwrite(path, values, extratags=[] if gap == "mask" else [(42113, "s", 0, gap)])
    if gap == "mask":
        tifffile.imwrite(path, np.indices(RAMP.shape)[0] >= 5, append=True, subfiletype=4, photometric="mask")
    pixels = np.array(read_image(path))[..., 0]
    assert (pixels[:5] == 255).all() and np.abs(pixels[5:] - 255 * RAMP[5:]).max() <= 0.51


def write_dicom(path, values, patient="P1", photometric="MONOCHROME2", **tags):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID, dataset.PatientID = pydicom.uid.SecondaryCaptureImageStorage, patient
    dataset.set_pixel_data(values.astype(np.uint16), photometric, 12)
    dataset.update(tags)
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def test_dicom_is_shown_as_a_viewer_shows_it(tmp_path):
    def grey(value_range=None, **tags):
        return np.array(read_image(write_dicom(tmp_path / "a.dcm", np.rint(4095 * RAMP), **tags), value_range))[..., 0]

    assert np.abs(grey() - 255 * RAMP).max() < 1
    assert np.abs(grey(photometric="MONOCHROME1") - 255 * (1 - RAMP)).max() < 1
    scan, units = {"RescaleSlope": 1, "RescaleIntercept": -1024}, 4095 * RAMP - 1024
    assert np.abs(grey(**scan) - 255 * RAMP).max() < 1
    windowed = grey(**scan, WindowCenter=[40, 0], WindowWidth=[400, 9])
    assert np.abs(windowed - 255 * ((units - 39.5) / 399 + 0.5).clip(0, 1)).max() < 1
    assert np.abs(grey((0, 1000), **scan) - 255 * (units / 1000).clip(0, 1)).max() < 1
    with pytest.raises(UserError, match="3 frames"):
        read_image(write_dicom(tmp_path / "clip.dcm", np.zeros((3, 8, 8))))


def test_a_dicoms_patient_is_its_group(tmp_path):
    names = {"a/ill/1.dcm": "P1", "a/ill/IM0002": "P1", "a/well/1.2.840.3": "P2", "b/well/4.dcm": "P3"}
    for name, patient in names.items():
        write_dicom(tmp_path / "data" / name, RAMP, patient)
    assert {one.key: one.group for one in find_dataset(tmp_path / "data").samples} == names
    (tmp_path / "list.csv").write_text("id,label\nIM0002,ill\n4,well\n")
    assert [one.group for one in find_dataset(tmp_path / "list.csv").samples] == ["P1", "P3"]


def write_mask(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.pad(np.full((12, 12), 255, np.uint8), 10)).save(path)


@pytest.mark.parametrize(
    "place",
    ["art/cat/0_mask.png", "art/cat/0_mask_1.png", "art/cat/0_segmentation.jpg", "art/cat/masks/0.png"]
    + [f"{folder}/0.png" for folder in ("art/masks", "masks/art/cat", "art/ground_truth/cat")],
)
def test_masks_are_left_out_and_named(make_pictures, tmp_path, place):
    clean = find_dataset(make_pictures(tmp_path, count=2))
    write_mask(tmp_path / place)
    found = find_dataset(tmp_path)
    assert found.samples == clean.samples and "masks" in " ".join(found.warnings)


def test_classes_of_images_and_masks(make_pictures, tmp_path):
    make_pictures(tmp_path, domains=("covid", "normal"), classes=("images",), count=2)
    write_mask(tmp_path / "covid/masks/0.png")
    found = find_dataset(tmp_path)
    assert (found.domains, found.classes, len(found.samples)) == (["all"], ["covid", "normal"], 4)


def test_a_class_called_mask_stays(make_pictures, tmp_path):
    assert find_dataset(make_pictures(tmp_path, classes=("mask", "no_mask"), count=2)).classes == ["mask", "no_mask"]


@pytest.mark.parametrize("bin", ["#recycle", "@Recycle", "$RECYCLE.BIN", "System Volume Information"])
def test_recycle_bins_are_no_data(make_pictures, tmp_path, bin):
    clean = find_dataset(make_pictures(tmp_path, count=1))
    make_pictures(tmp_path, domains=(bin, "art"), classes=(bin, "cat"), count=1)
    assert [one.key for one in find_dataset(tmp_path).samples] == [one.key for one in clean.samples]


def test_images_in_a_sites_unsorted_test_folder_are_named(make_pictures, tmp_path):
    make_pictures(tmp_path, domains=("a/train", "b/train"), count=1)
    make_pictures(tmp_path, domains=("a",), classes=("test",), count=1)
    assert "a/test/0.png" in " ".join(find_dataset(tmp_path).warnings)


@pytest.fixture
def listed(make_pictures, tmp_path):
    """Reads a CSV beside `train/x/{0,1,2}.png`."""
    make_pictures(tmp_path, domains=("train",), classes=("x",), count=3)

    def read(*lines, **columns):
        (tmp_path / "list.csv").write_text("\n".join(lines))
        return find_dataset(tmp_path / "list.csv", columns=Columns(**columns))

    return read


def test_a_csv_of_bare_ids_with_no_domain(listed, make_pictures, tmp_path):
    found = listed("id,label", "0,a", "1,b")
    assert [(one.key, one.domain) for one in found.samples] == [("train/x/0.png", "all"), ("train/x/1.png", "all")]
    make_pictures(tmp_path, domains=("test",), classes=("x",), count=1)
    with pytest.raises(UserError, match=r"0 could be .*template"):
        listed("id,label", "0,a", "1,b")
    assert listed("id,label", "0,a", "1,b", path="train/x/{id}.png").samples == found.samples


def test_a_column_that_may_be_the_domain_is_not_passed_over(listed):
    with pytest.raises(UserError, match="'hospital'"):
        listed("id,label,hospital", "0,a,north", "1,b,south")


def test_camelyons_metadata(tmp_path, make_pictures):
    folder = make_pictures(tmp_path / "patches", domains=(".",), classes=("patient_004_node_1",), count=3)
    rows = [",patient,node,x,tumor,center,split", "0,004,1,0,1,0,0", "1,4,1,1,0,0,1", "2,4,1,2,0,0,2"]
    (tmp_path / "metadata.csv").write_text("\n".join(rows))
    columns = Columns(path="patches/patient_{patient:03}_node_{node}/{x}.png", label="tumor", domain="center")
    parts = find_dataset(tmp_path / "metadata.csv", columns=columns).official["0"]
    files = [str(folder / f"patient_004_node_1/{n}.png") for n in range(3)]
    assert [parts[role][0].path for role in ("train", "val", "test")] == files


def test_na_is_a_site_among_abbreviations_and_a_gap_among_names(listed):
    assert listed("id,label,domain", "0,a,NA", "1,b,EU", "2,b,APAC").domains == ["APAC", "EU", "NA"]
    with pytest.raises(UserError, match="line 2: no domain"):
        listed("id,label,domain", "0,a,NA", "1,b,Oslo")


def test_a_spreadsheets_1_is_the_class_01_unless_that_is_ambiguous():
    assert [class_of(label, ["01", "02", "10"]) for label in ("1", "2.0", "10")] == ["01", "02", "10"]
    assert class_of("1", ["01", "1"]) == "1"
    with pytest.raises(UserError):
        class_of("1", ["01", "001"])


def test_a_thousand_is_not_one(listed):
    assert listed("id,label", "0,1", '1,"1,000"', "2,1.0").classes == ["1", "1,000"]
