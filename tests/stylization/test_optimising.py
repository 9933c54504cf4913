"""`--steps`: the loss against a transcription, what the images do, and torchvision's VGG as the encoder."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file
from torch.nn.functional import mse_loss
from torchvision.models.vgg import cfgs, make_layers
from torchvision.transforms.functional import normalize

from benchmarks import style_textbook as textbook
from sagnet_rp import RandomProjection, Stylizer
from sagnet_rp.errors import UserError
from sagnet_rp.matching import adain, efdm
from sagnet_rp.settings.style import StylizeSettings
from sagnet_rp.stylization import optimising, stylizer, weights
from sagnet_rp.stylization.images import as_tensor
from sagnet_rp.stylization.optimising import Canvas, Goal, OptimisingMethod


@pytest.fixture
def optimise(nets, encoder, monkeypatch):
    """`optimise(**settings)` is a `Stylizer` that halves even these tiny images, and reads the encoder once."""
    monkeypatch.setattr(optimising, "COARSEST", 12)
    monkeypatch.setattr(weights, "load_encoder", lambda *_, **__: encoder)
    monkeypatch.setattr(stylizer, "file_sha256", lambda path: path.name)
    monkeypatch.setattr("sagnet_rp.cli.stylize.keep_freed_memory", lambda: None)
    defaults = {"encoder": nets.encoder_file, "decoder": "none", "steps": 2, "device": "cpu", "precision": "float32"}
    return lambda **settings: Stylizer(**defaults | settings)


@pytest.fixture
def pair(picture, tmp_path):
    """Smooth blobs, and a dark, reddish, grainy style."""
    grain = np.random.default_rng(0).random((30, 26, 3)) * (160, 60, 40)
    Image.fromarray(grain.astype(np.uint8)).save(tmp_path / "s.png")
    return picture("c.png"), tmp_path / "s.png"


def both_moments(level):
    return torch.cat([textbook.mu(level), textbook.sigma(level)])


def style_distance(nets, image, style):
    ours, theirs = (textbook.levels(nets.vgg, as_tensor(x).double()) for x in (image, Image.open(style)))
    return sum(mse_loss(both_moments(a), both_moments(b)) for a, b in zip(ours, theirs, strict=True))


@pytest.mark.parametrize("matcher", [adain, efdm])
@torch.no_grad()
def test_the_loss_is_that_of_the_whole_matched_levels(nets, encoder, noise, monkeypatch, matcher):
    content, styles, trial = noise(1, 3, 24, 32), [noise(1, 3, 24, 32) ** 3], noise(1, 3, 24, 32)
    goals, method = [], OptimisingMethod(encoder, None, matcher, 1, 0)
    monkeypatch.setattr(OptimisingMethod, "_descend", lambda _, start, goal, steps: goals.append(goal) or start)
    method.render(method.content(content), [(method.style(styles[0]), 1)], None, 0.6)

    c, s, x = (textbook.levels(nets.vgg, image.double()) for image in (content, styles[0], trial))
    matched = [textbook.adain(a, b) for a, b in zip(c, s, strict=True)]
    if matcher is efdm:
        ranks = c[3].flatten(2).argsort(stable=True).argsort()
        matched[3] = s[3].flatten(2).sort().values.gather(2, ranks).view_as(c[3])
    expected = 0.6 * 2 * (trial.diff(dim=2).abs().mean() + trial.diff(dim=3).abs().mean()).double()
    for plain, styled, found, weight in zip(c, matched, x, (15, 5, 5, 5), strict=True):
        target = 0.4 * plain + 0.6 * styled
        scale = (both_moments(target).square().mean() + both_moments(plain).square().mean()) / 2
        expected += weight * mse_loss(both_moments(found), both_moments(target)) / scale
    expected += 0.5 * mse_loss(found, target) / scale
    assert float(goals[0].loss(trial, encoder(trial))) == pytest.approx(float(expected), rel=2e-3)


@torch.no_grad()
def test_with_rp_the_deepest_target_is_what_a_decoder_gets(encoder, noise, monkeypatch):
    content, style, rp = noise(1, 3, 24, 32), noise(1, 3, 40, 24) ** 3, RandomProjection.preset("adain", 3).eval()
    goals, method = [], OptimisingMethod(encoder, None, adain, 1, 0)
    monkeypatch.setattr(OptimisingMethod, "_descend", lambda _, start, goal, steps: goals.append(goal) or start)
    method.render(method.content(content), [(method.style(style), 1)], rp)
    torch.testing.assert_close(goals[0].deepest, rp(encoder(content)[3], encoder(style)[3], adain))


@torch.no_grad()
def test_the_loss_does_not_depend_on_a_levels_scale(encoder, noise):
    picture, sides = noise(1, 3, 24, 24), [encoder(noise(1, 3, 24, 24) ** power) for power in (1, 2, 3)]
    scaled = [[level * 10**depth for depth, level in enumerate(levels)] for levels in sides]
    plain, large = (Goal(targets, content, 1).loss(picture, found) for targets, content, found in (sides, scaled))
    assert float(large) == pytest.approx(float(plain), rel=0.01)


def test_a_canvas_starts_as_its_image_and_clamps(noise):
    canvas = Canvas(start := noise(1, 3, 9, 21))
    assert torch.equal(canvas(), start)
    canvas.bands[0].data[:, 0] += 0.5
    canvas.clamp_()
    torch.testing.assert_close(canvas(), (start + 0.5).clamp(0, 1))


def test_steps_and_strength_move_the_image_toward_the_style(optimise, nets, pair):
    settings = [{"strength": 0}, {"steps": 6, "strength": 0.4}, {"steps": 6}]
    pictures = [optimise(**changes)(*pair) for changes in settings]
    assert pictures[0].tobytes() == Image.open(pair[0]).tobytes()
    none, some, full = (style_distance(nets, picture, pair[1]) for picture in pictures)
    assert full < 0.2 * none and 1.5 * full < some < 0.7 * none


def test_preserved_colours_stay_near_the_contents(optimise, pair):
    colour = [np.mean(optimise(steps=4, preserve_color=keep)(*pair), (0, 1)) for keep in (True, False)]
    kept, lost = (np.abs(found - np.mean(Image.open(pair[0]), (0, 1))).mean() for found in colour)
    assert kept < lost / 3


def test_steps_refine_a_decoders_image(optimise, nets, pair, monkeypatch):
    decoded = optimise(decoder=nets.decoder_file, steps=0, rp=None)(*pair)
    refined = optimise(decoder=nets.decoder_file, steps=6, rp=None)(*pair)
    assert style_distance(nets, refined, pair[1]) < 0.7 * style_distance(nets, decoded, pair[1])
    monkeypatch.setattr(optimising, "RATE", 0)
    monkeypatch.setattr(optimising, "NOISE", 0)
    unmoved = optimise(decoder=nets.decoder_file, steps=1, rp=None)(*pair)
    assert np.abs(np.asarray(unmoved, int) - np.asarray(decoded)).max() <= 1


def test_the_seed_alone_decides_the_image(optimise, pair):
    first = optimise(steps=1)
    assert first.loaded
    state, picture = torch.get_rng_state(), first(*pair).tobytes()
    assert torch.equal(torch.get_rng_state(), state)
    with torch.inference_mode():
        assert first(*pair).tobytes() == picture
    assert optimise(steps=1, seed=1)(*pair).tobytes() != picture


@pytest.mark.parametrize(
    ("method", "rp"),
    [
        ("adain", "paper"),
        ("efdm", "efdm"),
        ("efdm", "fast"),
        ("adain", {"matrix": "binary", "groups": 6, "solver": "omp"}),
    ],
)
def test_any_rp_setting_changes_the_image(optimise, pair, method, rp):
    plain, projected = (optimise(method=method, steps=1, rp=choice)(*pair) for choice in (None, rp))
    assert projected.size == plain.size and projected.tobytes() != plain.tobytes()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@torch.no_grad()
def test_odd_sizes_and_flat_colours_give_finite_images(encoder, noise, monkeypatch, dtype):
    monkeypatch.setattr(encoder, "dtype", dtype)
    method, flat = OptimisingMethod(encoder, None, adain, 1, 0), torch.zeros(1, 3, 9, 9)
    cases = [(noise(1, 3, 1, 1), flat), (noise(1, 3, 3, 25), noise(1, 3, 17, 2)), (flat, flat)]
    for content, style in cases if dtype == torch.float32 else cases[:1]:
        result = method.render(method.content(content), [(method.style(style), 1)], None)
        assert result.shape == content.shape and result.min() + 1e-6 >= 0 and result.max() <= 1 + 1e-6


def test_a_folder_job_shows_progress_and_resumes(optimise, cli, nets, pair, picture, tmp_path, monkeypatch):
    monkeypatch.setattr("sagnet_rp.files.progress.LOG_SECONDS", -1)
    photos, out = picture("photos/a.png").parent, tmp_path / "out"
    command = ["stylize", "--content", photos, "--style", pair[1], "--out", out, "--encoder", nets.encoder_file]
    command += ["--decoder", "none", "--precision", "float32", "--device", "cpu", "--json", "--steps"]
    outcome = cli(*command, 1)
    assert "Optimising at 16 x 12 px: 2/2" in outcome.err and "Optimising at 32 x 24 px: 1/1" in outcome.err
    assert Image.open(out / "a.png").tobytes() == optimise(steps=1)(photos / "a.png", pair[1]).tobytes()
    assert json.loads((out / "manifest.jsonl").read_text())["rp"] == "none"
    assert cli(*command, 1).json["skipped"] == 1
    assert "other 'steps'" in cli(*command, 2).err


def test_rp_is_off_unless_it_is_asked_for():
    assert StylizeSettings(steps=1).rp is None
    assert StylizeSettings(steps=1, method="efdm", rp={"rate": 0.5}).rp.preset == "fast"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--decoder", "none"], "needs --steps"),
        (["--steps", "5", "--method", "adaattn"], "not for adaattn"),
        (["--steps", "5", "--method", "styleid"], "--styleid.steps"),
        (["--steps", "-1"], "steps"),
        (["--steps", "5", "--size", "1000"], "limit of 1.1 megapixels"),
        (["--steps", "5", "--encoder", "timm:resnet18"], "only vgg16.tv_in1k"),
    ],
)
def test_mistakes_are_named(optimise, cli, pair, tmp_path, flags, words):
    outcome = cli("stylize", "--content", pair[0], "--style", pair[1], "--out", tmp_path / "o.png", *flags)
    assert outcome.status == 2 and words in outcome.err


@pytest.fixture(scope="module")
def vgg(tmp_path_factory):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        features = make_layers(cfgs["E"]).requires_grad_(False)
    state = {f"features.{key}": value for key, value in features.state_dict().items()}
    save_file(state | {"head.fc.bias": torch.zeros(2)}, file := tmp_path_factory.mktemp("vgg") / "model.safetensors")
    return features, file


def test_torchvisions_vgg_gives_torchvisions_features(vgg, noise, error):
    features, image = vgg[0], noise(1, 3, 32, 32)
    for layer in features:
        layer.padding_mode = "reflect"
    standard = normalize(image, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    found = weights.load_encoder(vgg[1], any_scale=True)(image, depth=5)
    for level, stop in zip(found, (2, 7, 12, 21, 30), strict=True):
        assert error(level, features[:stop](standard)) < 1e-5


def test_timms_vgg_stylizes_alone_and_suits_no_decoder(vgg, nets, pair, monkeypatch):
    asked = []
    monkeypatch.setattr(weights, "hf_hub_download", lambda *name: asked.append(name) or str(vgg[1]))
    assert Stylizer(encoder="timm:vgg19.tv_in1k", steps=1, precision="float32")(*pair).size == (32, 24)
    assert asked == [("timm/vgg19.tv_in1k", "model.safetensors")]
    with pytest.raises(UserError, match="--decoder none --steps"):
        stylizer.load_method(StylizeSettings(encoder=vgg[1], decoder=nets.decoder_file, steps=1))
