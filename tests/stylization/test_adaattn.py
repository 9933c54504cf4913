"""AdaAttN, with and without RP, against float64 transcriptions."""

import shutil

import pytest
import torch

from benchmarks import style_textbook as textbook
from sagnet_rp import RandomProjection, Stylizer
from sagnet_rp.errors import UserError
from sagnet_rp.stylization import adaattn
from sagnet_rp.stylization.adaattn import AdaAttN
from sagnet_rp.stylization.weights import WeightFile, load_decoder

pytestmark = pytest.mark.usefixtures("no_grad")


def dense_rp(rp, groups):
    def transfer(content, mean, std):
        matrix = rp.project(content).operator.dense()
        return textbook.projected(content, mean, std, matrix, groups, rp.settings.penalty, rp.settings.steps)

    return transfer


@pytest.mark.parametrize("with_rp", [False, True])
def test_the_three_public_files_give_the_textbook_image(nets, loaded, noise, error, with_rp):
    content, style, method = noise(1, 3, 64, 64), noise(1, 3, 48, 32) ** 3, loaded("adaattn").method
    rp = RandomProjection.preset("adaattn", groups=4).eval() if with_rp else None
    levels = (textbook.levels(nets.vgg, image.double(), 5) for image in (content, style))
    expected = nets.adaattn(*levels, dense_rp(rp, 4) if with_rp else textbook.plain)
    assert error(method.render(method.content(content), [(method.style(style), 1)], rp), expected) < 1e-3


def test_the_released_preset_on_a_map_of_its_size(noise, error):
    content, mean, std = (noise(1, 3, 32, 32).double() for _ in range(3))
    rp = RandomProjection.preset("adaattn").eval()
    assert error(adaattn.restyle_projected(content, mean, std, rp), dense_rp(rp, 256)(content, mean, std)) < 1e-3


def test_attention_in_blocks_on_the_released_subset(noise, error, monkeypatch):
    q, k, v = noise(2, 6, 5, 7) * 3, noise(2, 6, 9, 4) * 3, noise(2, 4, 9, 4)
    expected = textbook.attention(q.double(), k.double(), v.double(), max_sample=20)
    monkeypatch.setattr(adaattn, "MAX_WEIGHTS", 130)
    sizes, softmax, state = [], torch.Tensor.softmax, torch.get_rng_state()
    monkeypatch.setattr(torch.Tensor, "softmax", lambda x, dim: sizes.append(x.numel()) or softmax(x, dim))
    found = adaattn.attended_moments(q, *adaattn.sample_positions(k, v, 20))
    assert max(map(error, found, expected)) < 1e-5
    assert 0 < max(sizes) <= 130
    assert torch.equal(torch.get_rng_state(), state)


def test_a_small_variance_survives_a_large_mean(noise, error):
    q, k, v = noise(1, 6, 4, 4), noise(1, 6, 8, 8), 1000 + noise(1, 4, 8, 8)
    _, expected = textbook.attention(q.double(), k.double(), v.double(), 64)
    assert error(adaattn.attended_moments(q, *adaattn.sample_positions(k, v, 64))[1], expected) < 1e-4


def test_attention_is_float32_for_bf16_features(loaded, noise):
    block = loaded("adaattn").method.network.adaattn_3
    half = [noise(1, channels, 4, 4).bfloat16() for channels in (64, 128, 256)]
    full = [level.float() for level in half]
    torch.testing.assert_close(block(half, block.remember(half)), block(full, block.remember(full)))


def test_strength_zero_ignores_the_style_and_weights_blend(loaded, noise, error):
    method = loaded("adaattn").method
    image = noise(1, 3, 32, 32)
    content, own, other = method.content(image), method.style(image), method.style(noise(1, 3, 32, 48) ** 3)
    assert error(method.render(content, [(other, 1)], None, 0), method.render(content, [(own, 1)], None)) < 1e-5
    blend = method.render(content, [(other, 0.3), (own, 0.7)], None)
    assert error(method.render(content, [(other, 1)], None, 0.3), blend) < 1e-5


def test_a_start_from_an_adain_decoder_decodes_like_it(nets, encoder, noise, error):
    network, features = AdaAttN(), noise(1, 512, 4, 4)
    network.start_from(load_decoder(WeightFile.read(nets.decoder_file), encoder))
    found = network.decode(noise(1, 256, 8, 8), features, torch.zeros(1, 512, 2, 2))
    assert error(found, nets.decoder(features.double())) < 1e-5


@pytest.mark.parametrize(
    ("flags", "matrix"),
    [(["--rp", "paper"], "gaussian"), (["--rp", "fast"], "fourier"), (["--rp.matrix", "ternary"], "ternary")],
)
def test_signed_matrices_are_refused_by_name(stylize, flags, matrix):
    outcome = stylize("a.png", "b.png", "c.png", "--method", "adaattn", *flags)
    assert outcome.status == 2
    assert "non-negative" in outcome.err
    assert matrix in outcome.err


def test_missing_and_swapped_files_are_named(nets, options, tmp_path):
    with pytest.raises(UserError, match=r"AdaAttN_model\.zip.*--decoder"):
        _ = Stylizer(**options("adaattn") | {"decoder": None}).loaded
    for name in ("adaattn_3", "transformer", "decoder"):
        shutil.copy(nets.folder / "latest_net_adaattn_3.pth", tmp_path / f"latest_net_{name}.pth")
    with pytest.raises(UserError, match=r"latest_net_transformer\.pth cannot be.*looks like.*adaattn_3"):
        _ = Stylizer(**options("adaattn") | {"decoder": tmp_path}).loaded
