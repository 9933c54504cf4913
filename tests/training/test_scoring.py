import pytest
import timm
import torch
from torch import nn

from sagnet_rp import hardware, load_model
from sagnet_rp.data.dataset import Sample
from sagnet_rp.training.close_calls import settled
from sagnet_rp.training.scoring import logits_by_domain, quick_logits
from sagnet_rp.training.shortcuts import winograd
from sagnet_rp.training.shortcuts.folding import folded


@pytest.mark.parametrize("name", ["test_resnet", "resnet10t", "seresnext26d_32x4d", "resnetblur18"])
def test_a_folded_resnet_gives_the_plain_one_s_logits(name, monkeypatch):
    monkeypatch.setattr(winograd, "FEWEST_CHANNELS", 1)
    monkeypatch.setattr(winograd, "FEWEST_TILES", 1)
    torch.manual_seed(0)
    plain, images = timm.create_model(name, num_classes=5).eval(), torch.randn(2, 3, 32, 32)
    for norm in (part for part in plain.modules() if isinstance(part, nn.BatchNorm2d)):
        for values in (norm.weight.data, norm.bias.data, norm.running_mean, norm.running_var):
            values.uniform_(0.5, 1.5)
    with torch.no_grad():
        quick = folded(plain)
        found, exact = quick(images), plain.double()(images.double())
    left = {name for name, part in quick.named_modules() if isinstance(part, nn.BatchNorm2d)}
    assert left == ({"bn1"} if isinstance(plain.conv1, nn.Sequential) else set())  # a deep stem keeps its last
    assert (found - exact).norm() < 1e-5 * exact.norm()


@pytest.mark.parametrize("noise, most", [(1e-6, 16), (0.01, 400), (3, 2000)])
def test_the_noisier_the_logits_the_more_are_made_again(noise, most):
    torch.manual_seed(0)
    exact, asked = torch.randn(2000, 7), []
    found = settled(exact + noise * torch.randn_like(exact), lambda rows: asked.extend(rows) or exact[rows])
    assert torch.equal(found.argmax(1), exact.argmax(1)) and len(asked) == len({*asked}) <= most


def test_logits_that_overflowed_are_made_again_and_hide_no_error():
    torch.manual_seed(0)
    exact = torch.randn(500, 3)
    rough = exact + 0.1 * torch.randn_like(exact)
    rough[:16, 0], rough[16:32, 1] = torch.inf, torch.nan
    assert torch.equal(settled(rough, exact.__getitem__).argmax(1), exact.argmax(1))


@pytest.mark.parametrize("precision", ["float32", "bf16"])
def test_quick_scoring_predicts_what_float32_does(precision, tiny_run, pictures, monkeypatch):
    monkeypatch.setattr(hardware, "has_native_bf16", lambda _: True)
    model, cpu = load_model(tiny_run), torch.device("cpu")
    domains = {"all": [Sample(path, "", "", "") for path in sorted(pictures.rglob("*.png"))]}
    logits = logits_by_domain(model, domains, cpu)["all"]
    best, second = (logits - logits.mean(0)).topk(2).values.T
    offset = 512 * (best - second).median()  # bf16's steps there are over twice the median lead, whatever was learnt
    model.backbone.get_classifier().bias.data += offset - logits.mean(0)
    shifted = logits_by_domain(model, domains, cpu)["all"]
    exact = shifted.argmax(1)
    assert not torch.equal(shifted.bfloat16().argmax(1), exact)
    assert torch.equal(quick_logits(model, domains, cpu, precision)["all"].argmax(1), exact)
