"""Strict loading, and downloads from a server on loopback."""

import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from PIL import Image

from sagnet_rp import Stylizer
from sagnet_rp.errors import UserError
from sagnet_rp.files.cache import file_sha256
from sagnet_rp.stylization.weights import PUBLIC, WeightFile, load_decoder


@pytest.fixture
def published(server, nets, monkeypatch, tmp_path):
    monkeypatch.setenv("SAGNET_RP_HOME", str(tmp_path / "home"))
    for name, file in [("encoder", nets.encoder_file), ("decoder", nets.decoder_file)]:
        shutil.copy(file, server.folder)
        address = f"{server.url}/{file.name}"
        monkeypatch.setitem(PUBLIC, name, replace(PUBLIC[name], url=address, sha256=file_sha256(file)))
    return server


def test_default_weights_are_downloaded_once(published, cli, picture, tmp_path):
    for method in ("adain", "efdm"):
        files = ["--content", picture("a.png"), "--style", picture("b.png"), "--out", tmp_path / f"{method}.png"]
        outcome = cli("stylize", *files, "--method", method, "--precision", "float32")
        assert outcome.status == 0
        assert ("Using AdaIN's decoder" in outcome.err) == (method == "efdm")
    assert sorted(published.requests) == ["/decoder.pth", "/vgg_normalised.pth"]


@pytest.mark.parametrize(("fault", "cause"), [("absent", "404"), ("altered", "SHA-256"), ("cut", "cut off")])
def test_a_failed_download_gives_the_address_and_the_flag(published, cli, picture, tmp_path, fault, cause):
    published.cut_off = fault == "cut"
    if fault == "absent":
        (published.folder / "decoder.pth").unlink()
    if fault == "altered":
        (published.folder / "decoder.pth").write_text("<html>Sign in</html>")
    outcome = cli("stylize", "--content", picture("a.png"), "--style", picture("b.png"), "--out", tmp_path / "out")
    assert outcome.status == 2
    assert all(words in outcome.err for words in (f"{published.url}/decoder.pth", "--decoder", cause))
    assert not [path for path in (tmp_path / "home").rglob("*") if path.is_file()]


def test_swapped_files_say_what_they_look_like(nets, options):
    with pytest.raises(UserError, match="looks like a VGG encoder"):
        _ = Stylizer(**options() | {"decoder": nets.encoder_file}).loaded
    with pytest.raises(UserError, match="looks like an AdaIN or EFDM decoder"):
        _ = Stylizer(**options() | {"encoder": nets.decoder_file}).loaded


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.pop("28.bias"), "no 28.bias"),
        (lambda state: state.update(extra=torch.ones(1)), "also holds extra"),
        (lambda state: state.update({"28.bias": torch.ones(4)}), r"28.bias is \[4\], not \[3\]"),
        (lambda state: state["28.bias"].fill_(torch.nan), "not finite"),
        (lambda state: state.update(format=99), "format 99"),
    ],
)
def test_loading_is_strict(nets, encoder, tmp_path, change, message):
    change(state := torch.load(nets.decoder_file))
    torch.save(state, tmp_path / "changed.pth")
    with pytest.raises(UserError, match=rf"changed\.pth.*{message}"):
        load_decoder(WeightFile.read(tmp_path / "changed.pth"), encoder)


def test_only_plain_tensors_are_unpickled(tmp_path):
    torch.save(torch.nn.Conv2d(1, 1, 1), tmp_path / "module.pth")
    (tmp_path / "text.pth").write_bytes(pickle.dumps("text", protocol=2))
    for name, words in [("module.pth", "holds Python objects"), ("text.pth", "is damaged")]:
        with pytest.raises(UserError, match=f"{name} {words}"):
            WeightFile.read(tmp_path / name)


def test_a_decoder_refuses_another_encoder(nets, encoder, tmp_path):
    WeightFile(tmp_path / "ours.pth", torch.load(nets.decoder_file), "adain", "0" * 64).write()
    with pytest.raises(UserError, match=r"another encoder.*--encoder"):
        load_decoder(WeightFile.read(tmp_path / "ours.pth"), encoder)


def test_timms_vgg_16_gives_timms_features_and_a_stylized_picture(pretrained, shared):
    name = pretrained("vgg16.tv_in1k")
    stylizer = Stylizer(encoder=f"timm:{name}", steps=12, size=96, precision="float32")
    theirs = timm.create_model(name, pretrained=True).features.eval()
    images = torch.rand(1, 3, 96, 96, generator=torch.Generator().manual_seed(0))
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    for layer in theirs:
        if isinstance(layer, torch.nn.Conv2d):
            layer.padding_mode = "reflect"
    with torch.no_grad():
        expected = theirs[:19]((images - mean) / std)
    assert torch.allclose(stylizer.loaded.method.encoder(images)[-1], expected, atol=1e-3)

    content, style = sorted((shared / "data/paintings").glob("*.jpg"))[:2]
    pictures = Image.open(content), stylizer(content, style), Image.open(style)
    before, after, wanted = (np.array(one.convert("RGB")).mean((0, 1)) for one in pictures)
    assert np.abs(after - wanted).sum() < np.abs(before - wanted).sum() * 0.7
