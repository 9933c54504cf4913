import io
import struct
import threading
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFile, PngImagePlugin

from sagnet_rp.errors import UserError
from sagnet_rp.files import threads
from sagnet_rp.files.images import image_size, read_image, upright_rgb
from sagnet_rp.loading.preprocessing import Preprocessing

PIXELS = np.random.default_rng(0).integers(256, size=(40, 64, 3), dtype=np.uint8)


def encoded(kind, pixels=PIXELS, **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def chunk(kind, data, crc=None):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", crc or zlib.crc32(kind + data))


def segment(marker, data):
    return bytes([0xFF, marker]) + struct.pack(">H", len(data) + 2) + data


def png(width, height, bits, colour, rows):
    header = struct.pack(">IIBBBBB", width, height, bits, colour, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


# Orientation 6, and an XResolution of -1/0.
BAD_EXIF = b"II*\0" + struct.pack("<IHHHIIHHIIIii", 8, 2, 0x112, 3, 1, 6, 0x11A, 10, 1, 38, 0, -1, 0)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    """`file(content)` is a file of these bytes."""
    path = tmp_path_factory.mktemp("reader") / "image"
    return lambda content: (path.write_bytes(content), path)[1]


@pytest.mark.parametrize("kind", ["png", "webp", "tiff"])
@pytest.mark.parametrize("orientation", [3, 6, 8])
@pytest.mark.parametrize("grey", [False, True])
def test_a_phones_rotation_is_applied_once(file, kind, orientation, grey):
    (exif := Image.Exif())[0x0112] = orientation
    stored = np.rot90(PIXELS[..., 0] if grey else PIXELS, {3: 2, 6: 1, 8: -1}[orientation])
    path = file(encoded(kind, stored, exif=exif, lossless=True))
    assert image_size(path) == (64, 40)
    assert np.array_equal(upright_rgb(read_image(path)), PIXELS[..., [0, 0, 0]] if grey else PIXELS)


@pytest.mark.parametrize(
    "other",
    [
        b"",
        segment(0xE0, b"JFIF\0"),
        segment(0xE2, b"ICC_PROFILE\0"),
        segment(0xE2, b"MPF\0II*\0\xff\xff\xff\xff"),
        segment(0xED, b"Photoshop 3.0\08BIM\x04"),
        segment(0xEE, b"Adobe"),
        segment(0xFE, bytes(65000)) * 50,
    ],
    ids=["exif", "jfif", "icc", "mpo", "photoshop", "adobe", "large"],
)
def test_bad_metadata_costs_a_jpeg_neither_pixels_nor_orientation(file, other):
    plain = encoded("jpeg")
    path = file(plain[:2] + other + segment(0xE1, b"Exif\0\0" + BAD_EXIF) + plain[2:])
    assert image_size(path) == (40, 64)
    assert np.array_equal(read_image(path), np.rot90(Image.open(io.BytesIO(plain)), -1))


@pytest.mark.parametrize("place", [33, -12], ids=["before the pixels", "after them"])
@pytest.mark.parametrize(
    "other",
    [
        chunk(b"zTXt", b"note\0\0" + zlib.compress(bytes(2 * PngImagePlugin.MAX_TEXT_CHUNK))),
        chunk(b"iCCP", b"profile\0\0" + zlib.compress(bytes(2 * PngImagePlugin.MAX_TEXT_CHUNK))),
        chunk(b"tEXt", b"a\0b", crc=1),
        chunk(b"pHYs", b"\0"),
        chunk(b"eXIf", b"no EXIF"),
    ],
    ids=["text", "profile", "checksum", "short", "exif"],
)
def test_bad_metadata_costs_a_png_no_pixels(file, other, place):
    plain = encoded("png")
    path = file(plain[:place] + other + plain[place:])
    assert image_size(path) == (64, 40) and np.array_equal(read_image(path), PIXELS)


@pytest.mark.parametrize("tags", [{0xA005: 8}, {0x8769: 2**31}, {0x8825: 3}], ids=["interop", "exif", "gps"])
def test_a_bad_pointer_costs_a_tiff_no_pixels(file, tags):
    ((tag, value),) = tags.items()
    stand_in = struct.pack("<HHII", 65000, 4, 1, 70000)
    content = encoded("tiff", tiffinfo={65000: 70000})
    assert stand_in in content
    assert np.array_equal(read_image(file(content.replace(stand_in, struct.pack("<HHII", tag, 4, 1, value)))), PIXELS)


@pytest.mark.parametrize(("kind", "lost"), [("jpeg", 9), ("jpeg", 900), ("png", 900), ("bmp", 900), ("tiff", 900)])
def test_a_cut_file_is_refused_or_read_as_domainbed_reads_it(file, monkeypatch, kind, lost):
    path = file(encoded(kind)[:-lost])
    with pytest.raises(UserError, match="truncated"):
        read_image(path)
    tolerated = read_image(path, tolerate_truncated=True)
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    assert np.array_equal(tolerated, Image.open(path).convert("RGB"))


@pytest.mark.filterwarnings("ignore")
@given(
    kind=st.sampled_from(["jpeg", "png", "tiff", "gif", "bmp", "webp"]),
    damage=st.dictionaries(st.integers(0, 200), st.integers(0, 255), max_size=3),
    length=st.none() | st.integers(0, 3000),
)
def test_a_damaged_file_gives_an_image_or_a_short_error(file, kind, damage, length):
    content = bytes(damage.get(place, byte) for place, byte in enumerate(encoded(kind)))
    try:
        assert read_image(file(content[:length]), tolerate_truncated=True).mode == "RGB"
    except UserError as error:
        assert "image: " in str(error) and len(str(error)) < 300


def twelve_bit(kind):
    values = np.array([[0, 1365, 4095]], np.uint16)
    if kind == "colour png":
        return png(3, 1, 16, 2, b"\0" + values.repeat(3).astype(">u2").tobytes())
    return encoded(kind, values)


@pytest.mark.parametrize("kind", ["png", "tiff", "ppm", "colour png"])
def test_twelve_bits_in_sixteen_are_told_of_and_have_a_setting(file, capsys, monkeypatch, kind):
    monkeypatch.setattr("sagnet_rp.files.depth.told_of_dim", threading.Lock())
    path = file(twelve_bit(kind))
    assert np.array(read_image(path, (0, 4095)))[0, :, 1].tolist() == [0, 85, 255]
    assert np.array(read_image(path, (1000, 2000)))[0, :, 1].tolist() == [0, 93, 255] and not capsys.readouterr().err
    view = Preprocessing(32, None, (), ()).pixels
    assert view(path).max() == view(path).max() <= 16
    assert capsys.readouterr().err.count("--data.value_range 0 4095") == 1


def test_sixteen_bits_are_scaled_and_other_values_need_a_range(file):
    full = read_image(file(encoded("png", np.array([[0, 257, 25700, 65535]], np.uint16))))
    assert np.array(full)[0, :, 1].tolist() == [0, 1, 100, 255]
    signed = file(encoded("tiff", np.array([[-1000, 0, 3000]], np.int32)))
    with pytest.raises(UserError, match=r"from -1000 to 3000.*--data\.value_range"):
        read_image(signed)
    assert np.array(read_image(signed, (-100, 155)))[0, :, 1].tolist() == [0, 100, 255]


@pytest.mark.parametrize("read", [read_image, image_size])
@pytest.mark.parametrize(("size", "message"), [((20000, 20000), "178,956,970 pixels"), ((2, 1001), "500 to 1")])
def test_the_limits_need_only_the_header(file, read, size, message):
    with pytest.raises(UserError, match=message):
        read(file(png(*size, 8, 0, b"")))


def test_threads_hold_no_more_pixels_than_the_budget(file, monkeypatch):
    monkeypatch.setattr(threads, "PIXELS_AT_ONCE", 2 * 40 * 64)
    path, holding, counts, third = file(encoded("png")), set(), [], threading.Event()

    def read(number):
        read_image(path)
        holding.add(number)
        counts.append(len(holding))
        third.set() if len(holding) > 2 else third.wait(0.05)
        holding.remove(number)

    assert len([*threads.read_each(read, range(6))]) == 6 and max(counts) <= 2
