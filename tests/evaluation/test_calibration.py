import pytest
import torch
from torchmetrics.functional.classification import multiclass_calibration_error

from sagnet_rp.evaluation.calibration import fit_calibration
from sagnet_rp.evaluation.metrics import calibration_error
from sagnet_rp.loading.preprocessing import structure


def overconfident(count, seed):
    """Logits that are 2.5 times those from which the labels are drawn, and an ordinary image's structure."""
    generator = torch.Generator().manual_seed(seed)
    true = 2.5 * torch.randn(count, 5, generator=generator, dtype=torch.float64)
    labels = torch.multinomial(true.softmax(1), 1, generator=generator)[:, 0]
    return 2.5 * true, labels, torch.tensor([[50, 0.7]]).expand(count, 2)


def test_the_temperature_is_found():
    assert fit_calibration(*overconfident(6000, 0)).temperature == pytest.approx(2.5, rel=0.04)


def test_the_calibration_error_is_torchmetrics():
    logits, labels, _ = overconfident(500, 2)
    shares = (logits / 2).softmax(1)
    expected = multiclass_calibration_error(shares, labels, 5, n_bins=15)
    assert calibration_error(shares.amax(1), shares.argmax(1) == labels) == pytest.approx(float(expected), abs=1e-6)


def test_a_few_flawless_images_give_no_certainty():
    logits = 30 * torch.eye(3).repeat(2, 1)
    assert 0.8 < fit_calibration(logits, logits.argmax(1), torch.ones(6, 2)).confidence(logits)[0] < 0.95


def test_blank_frames_and_noise_are_flagged_unless_the_data_is_like_that():
    generator = torch.Generator().manual_seed(0)
    ramp = torch.arange(64).view(1, 64, 1).expand(64, 64, 3) * 3
    dark, noise = (torch.randint(high, (64, 64, 3), generator=generator) for high in (3, 256))
    frames = [
        ramp,
        0 * ramp,
        torch.tensor([0, 0, 255]).expand(64, 64, 3),
        dark,
        noise,
        noise[..., :1].expand(-1, -1, 3),
    ]
    structures = structure(torch.stack(frames).to(torch.uint8))
    logits, labels, ordinary = overconfident(100, 3)
    calibration = fit_calibration(logits, labels, ordinary)
    assert calibration.unfamiliar(structures) == [None, "blank", "blank", "blank", "noise", "noise"]
    grainy = fit_calibration(logits, labels, structures[4].expand(100, 2))
    assert grainy.unfamiliar(structures) == [None, "blank", "blank", "blank", None, None]


@pytest.mark.parametrize("side", [28, 84, 100, 224])
def test_noise_is_found_at_any_size(side):
    noise = torch.randint(256, (100, side, side, 3), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)
    assert set(fit_calibration(*overconfident(100, 3)).unfamiliar(structure(noise))) == {"noise"}


def test_a_texture_that_is_finer_than_those_of_the_sources_is_not_noise():
    logits, labels, _ = overconfident(100, 3)
    tissue = torch.stack([torch.full((100,), 40), torch.linspace(0.22, 0.6, 100)], 1)
    finer_and_noise = torch.tensor([[40, 0.12], [40, 0.03]])
    assert fit_calibration(logits, labels, tissue).unfamiliar(finer_and_noise) == [None, "noise"]
