import pytest
import torch

from sagnet_rp import hardware
from sagnet_rp.analysis.observer import observe
from sagnet_rp.errors import UserError
from sagnet_rp.hardware import pick_device
from sagnet_rp.runs.trainer import make_trainer
from sagnet_rp.settings.train import TrainerSettings
from sagnet_rp.training.optimizers import Ascent

CARDS = [(8, 6), (7, 5), (6, 1), (12, 0)]


@pytest.fixture
def cards(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(CARDS))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: CARDS[device.index or 0])
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: f"card {device.index}")
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80", "sm_90a"])


def test_precision_asks_the_chosen_card(cards):
    ampere, turing = map(hardware.pick_device, ("cuda:0", "cuda:1"))
    assert hardware.pick_precision("auto", ampere, scaled=True) == "bf16"
    assert hardware.pick_precision("auto", turing, scaled=True) == "fp16"
    assert hardware.pick_precision("auto", turing) == "float32"
    with pytest.raises(UserError, match="unknown precision 'fp16'"):
        hardware.pick_precision("fp16", turing)
    with pytest.warns(UserWarning, match="card 1 has no native bf16"):
        hardware.pick_precision("bf16", turing)


def test_a_card_without_kernels_gets_the_install_command(cards, monkeypatch):
    for name, build in [("cuda:2", "cu126"), ("cuda:3", "cu130")]:
        with pytest.raises(UserError, match=f"no kernels for card.*install.*{build}"):
            hardware.pick_device(name)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_90", "compute_90"])
    assert hardware.pick_device("cuda:3") == torch.device("cuda:3")


@pytest.mark.parametrize("name", ["cuda:4", "cuda:01", "cuda:256", "cuda:\u0663", "gpu", "cuda:" + "9" * 30])
def test_other_devices_are_refused(cards, name):
    with pytest.raises(UserError, match="device"):
        hardware.pick_device(name)


def test_mps_is_taken_only_by_name(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert hardware.pick_device("auto").type != "mps"
    with pytest.warns(UserWarning, match="untested"):
        assert hardware.pick_precision("auto", hardware.pick_device("mps"), scaled=True) == "float32"


def test_exact_float32_turns_tf32_off_and_back_on():
    def state():
        backends = torch.backends
        return backends.cudnn.allow_tf32, backends.cudnn.conv.fp32_precision, backends.cuda.matmul.allow_tf32

    with hardware.exact_float32():
        torch.set_float32_matmul_precision("high")
        torch.backends.cudnn.allow_tf32 = True
        assert hardware.exact_float32()(state)() == (False, "ieee", False)
        with pytest.raises(KeyError), hardware.exact_float32():
            raise KeyError
        assert state() == (True, "tf32", True)


def test_a_card_that_torch_cannot_start_stops_the_run(monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with pytest.raises(UserError, match=r"driver is too old.*pip install"):
        pick_device("auto")
    assert pick_device("cpu").type == "cpu"


def test_several_devices_start_at_the_named_card(monkeypatch):
    monkeypatch.setattr("sagnet_rp.runs.trainer.Trainer", dict)
    asked = make_trainer(TrainerSettings(devices=2, deterministic=True), torch.device("cuda:2"), "bf16", None, [])
    assert (asked["devices"], asked["benchmark"], asked["deterministic"]) == ([2, 3], False, True)


def test_analysis_runs_without_tf32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    network, seen = torch.nn.Flatten(), []
    network.register_forward_pre_hook(lambda *_: seen.append(torch.backends.cudnn.allow_tf32))
    observe(network).run([torch.zeros(1, 8, 8, 3, dtype=torch.uint8)])
    assert seen == [False]


@pytest.mark.parametrize(("scale", "moved"), [(2.0**16, 0.05), (2.0**60, 0)])
def test_sams_first_gradient_is_scaled_and_an_overflow_moves_nothing(scale, moved):
    layer = torch.nn.Linear(1, 1, bias=False)
    before = layer.weight.item()
    Ascent(layer, [], lambda: {"tiny": layer.weight.half().float().sum() * 1e-9}, 0.05, torch.tensor(scale))
    assert layer.weight.item() - before == pytest.approx(moved, abs=1e-6)
