"""Stylizers on a simulated GPU, which raises where tensors of the host and the device meet."""

import pytest

from benchmarks.simulated_gpu import GPU, simulated_gpu, work_of_a_step
from sagnet_rp import Stylizer, hardware, train


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("adain", {"rp": {"preset": "paper", "steps": 2}, "preserve_color": True, "strength": 0.5}),
        ("efdm", {"rp": {"matrix": "binary", "solver": "omp"}}),
        ("adain", {"rp": "fast", "steps": 1}),
        ("adaattn", {"rp": {"groups": 2, "steps": 2}}),
    ],
)
def test_an_image_is_stylized_on_the_device(options, picture, monkeypatch, method, settings):
    monkeypatch.setattr(hardware, "pick_device", lambda name: GPU)
    stylizer = Stylizer(**options(method), **settings)
    with simulated_gpu() as work:
        assert stylizer(picture("content.png", (48, 40)), picture("style.png", (40, 40))).size == (48, 40)
    assert work.operations["convolution"] > 20


@pytest.mark.parametrize("config", ["stylized", "stylized_rp"])
def test_stylized_training_never_waits(tiny, nets, tmp_path, config):
    settings = {"data.augment.stylizer": {"encoder": nets.encoder_file, "decoder": nets.decoder_file}}
    settings["trainer"] = {"val_every": 9, "save_every": 9, "log_every": 9}
    work = work_of_a_step(lambda: train("pacs/erm", config, tiny, out=tmp_path, **settings))
    assert work.waits == [] and work.operations["convolution"] > 20


@pytest.mark.parametrize("config", ["efdm", "adaattn", "quick"])
def test_a_decoder_trains_on_the_device(cli, nets, picture, tmp_path, config):
    data = ["--content", picture("photos/a.png").parent, "--style", picture("art/b.png").parent]
    small = ["--crops.batch_size=2", "--crops.resize=48", "--crops.sides=32", "--workers=0", "--steps=9"]
    small += ["--crops.style_bank=2"] * (config == "quick")
    rest = ["--encoder", nets.encoder_file, "--device=cpu", "--precision=float32", "--out", tmp_path / "run"]
    work = work_of_a_step(lambda: cli("train-decoder", "-c", f"decoder/{config}", *data, *small, *rest))
    assert work.waits == [] and work.operations["convolution_backward"] > 0
