"""Random weights under the public files' keys and shapes, and small images."""

from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from benchmarks import style_textbook as textbook
from sagnet_rp.stylization import stylizer, weights


@pytest.fixture(autouse=True)
def no_public_addresses(monkeypatch):
    """A test that forgets its weights fails on a missing local file, and downloads nothing."""
    for name, file in weights.PUBLIC.items():
        monkeypatch.setitem(weights.PUBLIC, name, replace(file, url=f"file:///absent/{name}.pth"))


def lively(network):
    """Weights under which the signal reaches the last layer, and the output is mostly within [0, 1]."""
    for name, layer in network.named_modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
            if name.endswith((".f", ".g")):
                layer.weight.data *= 0.2
            if layer.out_channels == 3 and layer.in_channels == 64:
                layer.weight.data *= 0.1
                nn.init.constant_(layer.bias, 0.5)
    return network.requires_grad_(False)


@pytest.fixture(scope="session")
def nets(tmp_path_factory):
    """The textbook networks in float64, and their files."""
    folder = tmp_path_factory.mktemp("weights")
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        vgg, decoder, adaattn = lively(textbook.vgg()), lively(textbook.decoder()), lively(textbook.AdaAttN())
    torch.save(vgg.state_dict(), folder / "vgg_normalised.pth")
    torch.save(decoder.state_dict(), folder / "decoder.pth", _use_new_zipfile_serialization=False)
    for name, part in adaattn.named_children():
        torch.save(part.state_dict(), folder / f"latest_net_{name}.pth")
    return SimpleNamespace(
        vgg=vgg.double(),
        decoder=decoder.double(),
        adaattn=adaattn.double(),
        folder=folder,
        encoder_file=folder / "vgg_normalised.pth",
        decoder_file=folder / "decoder.pth",
    )


@pytest.fixture(scope="session")
def encoder(nets):
    return weights.load_encoder(nets.encoder_file)


@pytest.fixture(scope="session")
def options(nets):
    """`options(method)` are the settings that name the random weights."""
    return lambda method="adain": {
        "method": method,
        "encoder": nets.encoder_file,
        "decoder": nets.folder if method == "adaattn" else nets.decoder_file,
        "device": "cpu",
        "precision": "float32",
    }


@pytest.fixture(scope="session")
def loaded(options):
    load = stylizer.load_method  # as it is before `make` replaces it
    return cache(lambda method: load(stylizer.Stylizer(**options(method)).settings))


@pytest.fixture
def make(options, loaded, monkeypatch):
    """`make(method, **settings)` is a `Stylizer`. Each method's weights are read once for all tests."""
    monkeypatch.setattr(stylizer, "load_method", lambda settings: loaded(settings.method))
    return lambda method="adain", **settings: stylizer.Stylizer(**options(method) | settings)


@pytest.fixture
def stylize(cli, make):
    """The command, on the weights of `make`."""
    return lambda content, style, out, *flags: cli(
        "stylize", "--content", content, "--style", style, "--out", out, "--json", *flags
    )


@pytest.fixture
def picture(tmp_path):
    """`picture("a/b.png", (width, height))` writes coloured blobs, which depend on the name."""

    def write(name, size=(32, 24)):
        blobs = np.random.default_rng(list(name.encode())).integers(256, size=(6, 6, 3), dtype=np.uint8)
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(blobs).resize(size, Image.Resampling.BICUBIC).save(path)
        return path

    return write


@pytest.fixture
def noise():
    generator = torch.Generator().manual_seed(0)
    return lambda *shape: torch.rand(shape, generator=generator)


@pytest.fixture(scope="session")
def error():
    """The relative L2 distance from an expected tensor of the same shape."""

    def measure(found, expected):
        assert found.shape == expected.shape
        return float((found.detach() - expected).norm() / expected.norm())

    return measure


@pytest.fixture
def no_grad():
    with torch.no_grad():
        yield
