"""The encoder, the decoder, AdaIN and EFDM against float64 transcriptions."""

import numpy as np
import pytest
import scipy.linalg
import torch

from benchmarks import style_textbook as textbook
from sagnet_rp import RandomProjection, adain, efdm
from sagnet_rp.stylization import vgg
from sagnet_rp.stylization.images import recolour
from sagnet_rp.stylization.stylizer import load_method

pytestmark = pytest.mark.usefixtures("no_grad")


def render(method, content, styles, rp=None, strength=1):
    return method.render(method.content(content), [(method.style(s), w) for s, w in styles], rp, strength)


def deepest(nets, image):
    return textbook.levels(nets.vgg, image.double())[-1]


def test_the_files_have_the_published_sizes(nets):
    for network, tensors, values in [(nets.vgg, 34, 20_024_396), (nets.decoder, 18, 3_505_219)]:
        state = network.state_dict()
        assert (len(state), sum(tensor.numel() for tensor in state.values())) == (tensors, values)


def test_every_level_of_the_encoder(nets, encoder, noise, error):
    image = noise(2, 3, 21, 35)
    for found, expected in zip(encoder(image, 5), textbook.levels(nets.vgg, image.double(), 5), strict=True):
        assert error(found, expected) < 1e-5


def test_adain_on_odd_and_unequal_sides(nets, loaded, noise, error):
    content, style = noise(1, 3, 27, 33), noise(1, 3, 41, 18) ** 3
    expected = textbook.stylize(nets.vgg, nets.decoder, content.double(), style.double())[..., :27, :33]
    assert error(render(loaded("adain").method, content, [(style, 1)]), expected) < 1e-4


def test_efdm_gives_each_rank_the_styles_value(nets, loaded, noise, error):
    content, style = noise(1, 3, 24, 32), noise(1, 3, 24, 32) ** 3
    c, s = deepest(nets, content).flatten(2), deepest(nets, style).flatten(2)
    target = s.sort().values.gather(2, c.argsort(stable=True).argsort()).view(1, 512, 3, 4)
    assert error(render(loaded("efdm").method, content, [(style, 1)]), nets.decoder(target)) < 1e-3


@pytest.mark.parametrize("strength", [0, 0.3])
def test_weighted_styles_and_then_strength(nets, loaded, noise, error, strength):
    content, first, second = noise(1, 3, 24, 24), noise(1, 3, 24, 32) ** 3, noise(1, 3, 17, 24) / 2
    c, s1, s2 = (deepest(nets, image) for image in (content, first, second))
    target = strength * (0.25 * textbook.adain(c, s1) + 0.75 * textbook.adain(c, s2)) + (1 - strength) * c
    found = render(loaded("adain").method, content, [(first, 0.25), (second, 0.75)], strength=strength)
    assert error(found, nets.decoder(target)) < 1e-4


@pytest.mark.parametrize(("name", "matcher"), [("adain", adain), ("efdm", efdm)])
def test_rp_wraps_the_matcher_and_strength_comes_after(nets, loaded, noise, error, name, matcher):
    method, rp = loaded(name).method, RandomProjection.preset("paper").eval()
    content, style = method.content(noise(1, 3, 32, 32)), method.style(noise(1, 3, 24, 32) ** 3)
    target = (rp(content.features, style.features, matcher) + content.features) / 2
    assert error(method.render(content, [(style, 1)], rp, 0.5), nets.decoder(target.double())) < 1e-4


@pytest.mark.parametrize(("name", "size"), [("adain", (13, 203)), ("adain", (120, 75)), ("adaattn", (32, 330))])
def test_tiles_leave_no_seams(loaded, noise, monkeypatch, name, size):
    method, content, style = loaded(name).method, noise(1, 3, *size), noise(1, 3, 32, 32) ** 3
    whole = render(method, content, [(style, 1)])
    monkeypatch.setattr(vgg, "TILE", 128 if name == "adaattn" else 64)
    assert (render(method, content, [(style, 1)]) - whole).abs().max() < 2e-4 * whole.abs().max()


@pytest.mark.filterwarnings("ignore:.*no native bf16")
def test_bf16_stays_near_float32(make, loaded, noise, error):
    content, style = noise(1, 3, 16, 16), noise(1, 3, 16, 16) ** 3
    half = load_method(make(precision="bf16").settings).method
    assert half.content(content).features.dtype == torch.bfloat16
    assert error(render(half, content, [(style, 1)]), render(loaded("adain").method, content, [(style, 1)])) < 0.05


@pytest.mark.cuda
@pytest.mark.parametrize("name", ["adain", "efdm", "adaattn"])
def test_a_gpu_agrees_with_the_cpu(make, loaded, noise, error, name):
    content, style, stylizer = noise(1, 3, 48, 64), noise(1, 3, 48, 48) ** 3, make(name, device="cuda")
    found = render(load_method(stylizer.settings).method, content.cuda(), [(style.cuda(), 1)], stylizer.rp)
    assert error(found.cpu(), render(loaded(name).method, content, [(style, 1)], stylizer.rp)) < 0.05


def test_recolouring_is_coral(noise, error):
    style, content = noise(1, 3, 9, 8).double().cumsum(1), noise(1, 3, 8, 9).double().cumprod(1)

    def parts(image):
        x = image.reshape(3, -1).numpy()
        mean, spread = x.mean(1, keepdims=True), x.std(1, ddof=1, keepdims=True)
        z = (x - mean) / spread
        return mean, spread, z, scipy.linalg.sqrtm(z @ z.T + np.eye(3))

    (_, _, z, style_root), (mean, spread, _, content_root) = parts(style), parts(content)
    expected = spread * (content_root @ np.linalg.inv(style_root) @ z) + mean
    assert error(recolour(style, content), torch.from_numpy(expected).view_as(style)) < 1e-10


def test_recolouring_keeps_contrast_across_sizes_and_survives_flat_images(noise, error):
    style, content = noise(1, 3, 30, 30), noise(1, 3, 90, 90).cumprod(1)
    assert error(recolour(style, content).view(3, -1).cov(), content.view(3, -1).cov()) < 0.02
    flat = torch.full((1, 3, 8, 8), 0.25)
    assert (recolour(style, flat) - 0.25).abs().max() < 1e-3
    assert error(recolour(flat, content).mean((2, 3)), content.mean((2, 3))) < 1e-5
