"""One image, from the command line and from Python."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageFile

from sagnet_rp.settings.style import StylizeSettings
from sagnet_rp.stylization.images import as_tensor


def pixels(image):
    return np.asarray(image if isinstance(image, Image.Image) else Image.open(image)).astype(int)


def test_the_command_and_python_agree(stylize, make, picture, tmp_path):
    content, styles, out = picture("c.png"), [picture("s.png", (20, 40)), picture("t.png")], tmp_path / "o.png"
    flags = ["--rp", "paper", "--rp.rate", 0.5, "--strength", 0.7, "--seed", 3, "--preserve_color", "--size", 30]
    assert stylize(content, styles[0], out, "--style", styles[1], "--style_weights", 1, 3, *flags).json["written"] == 1
    settings = {"rp": {"preset": "paper", "rate": 0.5}, "strength": 0.7, "seed": 3, "preserve_color": True, "size": 30}
    settings["style_weights"] = [0.25, 0.75]
    assert pixels(out).shape == (30, 40, 3)
    assert np.array_equal(pixels(make(**settings)(Image.open(content), styles)), pixels(out))
    for change in ({"seed": 4}, {"preserve_color": False}, {"style_weights": [3, 1]}, {"rp": None}, {"style_size": 9}):
        assert not np.array_equal(pixels(make(**settings | change)(content, styles)), pixels(out)), change


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("L", "jpg"), ("1", "png"), ("P", "gif"), ("RGBA", "png"), ("LA", "png"), ("CMYK", "jpg"), ("RGB", "webp")],
)
def test_every_mode_is_read_as_its_colours(stylize, make, picture, tmp_path, mode, suffix):
    Image.open(picture("c.png", (33, 19))).convert(mode).save(path := tmp_path / f"mode.{suffix}")
    assert stylize(path, path, tmp_path / "o.png").status == 0
    rgb = Image.open(path).convert("RGB")
    assert np.array_equal(pixels(tmp_path / "o.png"), pixels(make()(rgb, rgb)))


def test_sixteen_bits_are_scaled(make, picture, tmp_path):
    grey, style = Image.open(picture("c.png")).convert("L"), picture("s.png")
    Image.fromarray(np.asarray(grey).astype(np.uint16) * 257).save(tmp_path / "deep.png")
    assert np.array_equal(pixels(make()(tmp_path / "deep.png", style)), pixels(make()(grey, style)))


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_a_phones_rotation_is_applied(stylize, make, picture, tmp_path, suffix):
    stored, style, exif = Image.open(picture("c.png", (40, 24))), picture("s.png"), Image.Exif()
    exif[0x0112] = 6
    stored.save(path := tmp_path / f"phone.{suffix}", exif=exif)
    assert stylize(path, style, tmp_path / "o.jpg").status == 0
    assert Image.open(tmp_path / "o.jpg").size == (24, 40)
    assert not Image.open(tmp_path / "o.jpg").getexif()
    upright = as_tensor(stored.transpose(Image.Transpose.ROTATE_270))
    assert (make().read_content(path) - upright).abs().mean() < 0.06


@pytest.mark.parametrize(
    ("method", "rp"),
    [
        ("adain", None),
        ("adain", "adain"),
        ("adain", "fast"),
        ("efdm", "efdm"),
        ("adaattn", None),
        ("adaattn", "adaattn"),
    ],
)
@torch.no_grad()
def test_odd_sizes_and_flat_colours_give_finite_images(make, noise, method, rp):
    stylizer, flat = make(method, rp=rp), torch.full((1, 3, 20, 20), 0.6)
    network = stylizer.loaded.method
    for content, style in [(noise(1, 3, 1, 1), noise(1, 3, 3, 50)), (noise(1, 3, 35, 18), flat), (flat, flat / 2)]:
        result = network.render(network.content(content), [(network.style(style), 1)], stylizer.rp)
        assert result.shape == content.shape
        assert result.isfinite().all()


@pytest.mark.parametrize("method", ["adain", "efdm", "adaattn", "styleid"])
def test_rp_defaults_to_the_fast_preset_and_the_authors_is_there_by_name(method):
    assert StylizeSettings(method=method).rp.preset == ("fast" if method in ("adain", "efdm") else method)
    assert StylizeSettings(method=method, rp=method).rp.preset == method


def test_only_a_default_gives_way_where_its_matrix_does_not_fit(stylize, picture, tmp_path, monkeypatch):
    content, style, out = picture("c.png"), picture("s.png"), tmp_path / "o.png"
    monkeypatch.setattr("sagnet_rp.settings.rp.RPSettings.matrix_bytes", lambda self, size: 2e9)
    assert "using --rp none" in stylize(content, style, out, "--method", "adaattn").err
    refused = stylize(content, style, out, "--rp", "adain")
    assert refused.status == 2 and "--rp fast" in refused.err


def test_a_format_that_cannot_be_written_makes_no_folder(stylize, picture, tmp_path):
    assert "needs the suffix of an image" in stylize(picture("c.png"), picture("s.png"), tmp_path / "o.heic").err
    assert not (tmp_path / "o.heic").exists()


def test_too_many_pixels_are_refused_before_decoding(stylize, picture, tmp_path, monkeypatch):
    Image.new("1", (8000, 7000)).save(huge := tmp_path / "huge.png")
    style, load = picture("s.png"), ImageFile.ImageFile.load
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda im: load(im) if im.width < 100 else pytest.fail("decoded"))
    outcome = stylize(huge, style, tmp_path / "o.png")
    assert outcome.status == 2
    assert all(words in outcome.err for words in ("huge.png", "8000 x 7000", "50 megapixels", "--size"))


def test_an_input_is_never_overwritten(stylize, picture, tmp_path):
    content, style = picture("in/c.png"), picture("s.png")
    before = content.read_bytes(), style.read_bytes()
    (tmp_path / "link.png").symlink_to(content)
    for out in (content, style, tmp_path / "link.png", content.parent):
        outcome = stylize(content, style, out, "--overwrite")
        assert outcome.status == 2
        assert "would overwrite the input" in outcome.err
    assert (content.read_bytes(), style.read_bytes()) == before


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--strength", "2"], "strength"),
        (["--rp", "quick"], "choose from paper"),
        (["--style_weights", "1", "2"], "1 styles and 2 style_weights"),
        (["--style_weights", "0"], "all zero"),
        (["--style_weights", "inf"], "style_weights"),
        (["--style_weights", "1", "--random_style"], "only one of the two"),
        (["--rp.groups", "500"], "rp.groups is 500"),
        (["--style", "absent.png"], "absent.png"),
    ],
)
def test_mistakes_are_named(stylize, picture, tmp_path, flags, words):
    outcome = stylize(picture("c.png"), picture("s.png"), tmp_path / "o.png", *flags)
    assert outcome.status == 2
    assert words in outcome.err
    assert not (tmp_path / "o.png").exists()
