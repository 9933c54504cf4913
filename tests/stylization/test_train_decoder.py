"""The losses against their papers, the recipes, and exact resuming."""

import signal
from collections import Counter
from itertools import permutations

import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.nn.functional import mse_loss

from benchmarks import style_textbook as textbook
from sagnet_rp import Stylizer
from sagnet_rp.settings.decoder import DecoderSettings
from sagnet_rp.settings.loading import resolve, shipped_configs
from sagnet_rp.stylization.adaattn import AdaAttNObjective
from sagnet_rp.stylization.decoder_training import DecoderTraining, SquareImages, rate_factor
from sagnet_rp.stylization.objectives import AdaINObjective, EFDMObjective
from sagnet_rp.stylization.weights import WeightFile

TINY = ["--crops.batch_size", 2, "--crops.resize", 48, "--crops.sides", 32, "--workers", 0, "--precision", "float32"]


@pytest.fixture
def train(cli, nets, picture, tmp_path, monkeypatch):
    monkeypatch.setattr("sagnet_rp.cli.main.keep_freed_memory", lambda: None)
    monkeypatch.setattr("sagnet_rp.stylization.decoder_job.SAMPLES", 1)
    for name in ("photos/a.png", "photos/deep/b.jpg", "art/c.png", "art/d.png"):
        picture(name)
    data = ["--content", tmp_path / "photos", "--style", tmp_path / "art", "--encoder", nets.encoder_file, *TINY]
    return lambda out, *flags: cli("train-decoder", *data, "--device", "cpu", "--out", tmp_path / out, "--json", *flags)


def moments_apart(ours, theirs):
    return sum(mse_loss(f(a), f(b)) for a, b in zip(ours, theirs, strict=True) for f in (textbook.mu, textbook.sigma))


def ranks_matched(content, style):
    ranks = content.flatten(2).argsort(stable=True).argsort()
    return style.flatten(2).sort().values.gather(2, ranks).view_as(content)


@pytest.mark.parametrize("name", ["adain", "efdm", "adaattn"])
@torch.no_grad()
def test_the_losses_are_the_papers(nets, encoder, loaded, noise, name):
    images, styles, depth = noise(1, 3, 32, 48), noise(1, 3, 32, 48) ** 3, 5 if name == "adaattn" else 4
    c, s = (textbook.levels(nets.vgg, batch.double(), depth) for batch in (images, styles))
    if name == "adaattn":
        objective, out = AdaAttNObjective(loaded(name).method.network), textbook.levels(nets.vgg, nets.adaattn(c, s), 5)
        content, style = 0, moments_apart(out[1:], s[1:])
        for i in range(1, 5):
            maps = textbook.attention(textbook.pyramid(c[: i + 1]), textbook.pyramid(s[: i + 1]), s[i], 4096)
            content += mse_loss(out[i], textbook.plain(c[i], *maps))
    else:
        objective = (AdaINObjective if name == "adain" else EFDMObjective)(loaded(name).method.decoder)
        target = (textbook.adain if name == "adain" else ranks_matched)(c[-1], s[-1])
        out = textbook.levels(nets.vgg, nets.decoder(target))
        content, by_rank = (
            mse_loss(out[-1], target),
            (mse_loss(a, ranks_matched(a, b)) for a, b in zip(out, s, strict=True)),
        )
        style = moments_apart(out, s) if name == "adain" else sum(by_rank)
    found = DecoderTraining(encoder, objective, DecoderSettings(method=name), (images, styles)).losses(images, styles)
    assert float(found["content"]) == pytest.approx(float(content), rel=1e-3)
    assert float(found["style"]) == pytest.approx(float(style), rel=1e-3)


@pytest.mark.parametrize(("kind", "tolerance"), [(AdaINObjective, 1e-5), (EFDMObjective, 0.01)])
def test_a_condensed_style_stands_for_the_whole(noise, error, kind, tolerance):
    objective, content, style = kind(torch.nn.Identity()), noise(2, 3, 8, 8), noise(2, 3, 40, 40) ** 3
    assert error(objective([content], [objective.condense(style)]), objective([content], [style])) < tolerance


@pytest.mark.parametrize("banked", [False, True])
@torch.no_grad()
def test_the_colour_loss_compares_each_output_with_its_own_style(encoder, loaded, noise, banked):
    images, styles = noise(2, 3, 16, 16), noise(2, 3, 16, 16) ** 3
    settings = DecoderSettings(loss={"self_styled": 1})
    module = DecoderTraining(encoder, AdaINObjective(loaded("adain").method.decoder), settings, (images, styles))
    if banked:
        module.fill_bank(styles.flip(0))
    wanted = torch.stack([images[0], styles[1]])
    output = module.objective(encoder(images), encoder(wanted))
    axes = torch.tensor([[1 / 3, 1 / 3, 1 / 3], [1, -1, 0], [0.5, 0.5, -1]], dtype=torch.float64)
    ours, theirs = ([torch.einsum("oc,bchw->bohw", axes, batch.double())] for batch in (output, wanted))
    found = module.losses(images, torch.tensor([1, 0]) if banked else styles)["colour"]
    assert float(found) == pytest.approx(float(moments_apart(ours, theirs)) / 2, rel=1e-3)


def test_swapped_channels_give_every_order_and_half_the_true_one(tmp_path):
    Image.new("RGB", (8, 8), (10, 20, 30)).save(path := tmp_path / "flat.png")
    swapped, kept = (SquareImages([path], 4, swap) for swap in (True, False))
    colours = Counter(swapped.read(index).getpixel((0, 0)) for index in range(100))
    assert set(colours) == set(permutations((10, 20, 30)))
    assert 35 < colours[10, 20, 30] < 65
    assert {kept.read(index).getpixel((0, 0)) for index in range(20)} == {(10, 20, 30)}


def test_the_published_recipes():
    for name in ("adain", "efdm"):
        recipe = resolve(DecoderSettings, [f"decoder/{name}"])
        assert (recipe.method, recipe.steps, recipe.loss.content, recipe.loss.style) == (name, 160_000, 1, 10)
        assert (recipe.crops.batch_size, recipe.crops.resize, recipe.crops.sides) == (8, 512, (256,))
        assert recipe.adam.lr * rate_factor(20_000, recipe.steps, recipe.adam) == pytest.approx(5e-5)
    recipe = resolve(DecoderSettings, ["decoder/adaattn"])
    rates = [recipe.adam.lr * rate_factor(10_348 * epoch, recipe.steps, recipe.adam) for epoch in range(5)]
    assert rates == pytest.approx([2e-4, 2e-4, 6e-5, 1.8e-5, 5.4e-6])


@pytest.mark.parametrize("config", [f"decoder/{name}" for name in shipped_configs("decoder")])
def test_every_recipe_trains_a_decoder_that_stylize_takes(train, nets, encoder, picture, tmp_path, config):
    quick = ["--crops.style_bank", 2] if config == "decoder/quick" else []
    result = train("run", "-c", config, "--steps", 1 + bool(quick), "--init", nets.decoder_file, *quick).json
    saved = WeightFile.read(tmp_path / "run" / "decoder.pth")
    assert (saved.method, saved.encoder) == (result["method"], encoder.fingerprint())
    assert not torch.equal(list(saved.state.values())[-1].double(), nets.decoder[-1].bias)
    stylizer = Stylizer(method=saved.method, encoder=nets.encoder_file, decoder=tmp_path / "run", precision="float32")
    assert len(stylizer(picture("c.png"), picture("s.png")).getcolors(1000)) > 20


def test_an_interrupted_run_resumes_exactly(train, tmp_path, monkeypatch):
    flags = ["-c", "decoder/quick", "--steps", 4, "--save_every", 2, "--crops.style_bank", 2]
    assert train("whole", *flags).json["resumed_at"] == 0
    step = DecoderTraining.training_step

    def failing(module, batch):
        if module.global_step == 3:
            raise OSError("the disk is full")
        return step(module, batch)

    with monkeypatch.context() as patch:
        patch.setattr(DecoderTraining, "training_step", failing)
        assert train("cut", *flags).status == 2
    assert "seed was 0 and is 1" in train("cut", *flags, "--seed", 1).err
    assert train("cut", *flags).json["resumed_at"] == 2
    whole, cut = (WeightFile.read(tmp_path / name / "decoder.pth").state for name in ("whole", "cut"))
    torch.testing.assert_close(cut, whole, rtol=0, atol=0)

    events = EventAccumulator(str(tmp_path / "whole" / "tensorboard")).Reload()
    assert [image.step for image in events.Images("content, style, stylized")] == [2, 4]
    assert {"loss/content", "loss/style", "loss/total"} <= set(events.Tags()["scalars"])


def test_a_bad_file_is_skipped_and_the_loss_falls(train, tmp_path):
    (tmp_path / "photos" / "a.png").write_text("no image")  # which leaves one, so that all batches are the same
    with pytest.warns(UserWarning, match=r"a\.png"):
        assert (
            train("run", "--steps", 8, "--save_every", 4, "--loss.reconstruct_share", 1, "--crops.resize", 32).status
            == 0
        )
    losses = EventAccumulator(str(tmp_path / "run" / "tensorboard")).Reload().Scalars("loss/total")
    assert losses[-1].value < losses[0].value


def test_a_foreign_decoder_is_not_overwritten(train, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "decoder.pth").write_text("mine")
    assert "Choose another --out" in train("run", "--steps", 1).err
    assert (tmp_path / "run" / "decoder.pth").read_text() == "mine"


def test_adaattn_refuses_sides_that_its_levels_cannot_halve(train):
    assert "multiples of 16, not 40" in train("run", "--method", "adaattn", "--crops.resize", 40).err


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 143), (signal.SIGINT, 130)])
def test_a_signal_ends_the_run_with_its_status(train, tmp_path, monkeypatch, number, status):
    step = DecoderTraining.training_step

    def signalled(module, batch):
        if module.global_step == 1:
            signal.raise_signal(number)
        return step(module, batch)

    monkeypatch.setattr(DecoderTraining, "training_step", signalled)
    assert train("run", "--steps", 4, "--save_every", 1).status == status
    assert torch.load(tmp_path / "run" / "last.ckpt")["global_step"] == 1


def test_what_a_resume_compares(train, picture, tmp_path):
    train("run", "--steps", 1)
    picture("photos/a.png", (50, 50))
    assert "image_sizes was" in train("run", "--steps", 1).err
    saved = torch.load(checkpoint := tmp_path / "run" / "last.ckpt")
    del saved["recipe"]["image_sizes"], saved["recipe"]["loss"]["colour"]  # as a release without them wrote it
    torch.save(saved, checkpoint)
    assert train("run", "--steps", 1).json["resumed_at"] == 1
    assert "loss.colour was 0.0 and is 2.0" in train("run", "--steps", 1, "--loss.colour", 2).err
    torch.save([1], checkpoint)
    assert "not written by train-decoder" in train("run", "--steps", 1).err
