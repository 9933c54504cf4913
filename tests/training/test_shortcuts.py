import copy

import pytest
import timm
import torch
from torch import nn
from torch.nn import functional as F

from sagnet_rp.sagnet.network import SagNet
from sagnet_rp.training.shortcuts import stem, take_shortcuts, winograd


@pytest.fixture(autouse=True)
def at_any_size(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(stem, "FEWEST_VALUES", 0)
    monkeypatch.setattr(stem, "PART_VALUES", 2 * 32 * 16 * 16)
    for name, value in {"FEWEST_CHANNELS": 1, "FEWEST_TILES": 1, "TILES_AT_ONCE": 8}.items():
        monkeypatch.setattr(winograd, name, value)


def conv():
    return winograd.WinogradConv(5, 7, 3, padding=1, bias=False)


@pytest.mark.parametrize("shape", [(7, 7), (14, 8), (4, 11)])
@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format])
@pytest.mark.parametrize("order", [1, 2])
def test_winograd_gives_a_convolution_and_its_gradients(shape, layout, order):
    def results(function, images, kernels):
        out = function(images)
        gradients = torch.autograd.grad(out.sin().sum(), [images, kernels], create_graph=order == 2)
        if order == 2:
            gradients = torch.autograd.grad(sum(g.square().sum() for g in gradients), [images, kernels])
        return [out, *gradients]

    layer, images = conv(), torch.randn(5, 5, *shape).contiguous(memory_format=layout).requires_grad_()
    exact_images, kernels = (tensor.detach().double().requires_grad_() for tensor in (images, layer.weight))
    found = results(layer, images, layer.weight)
    assert found[0].grad_fn.name() == "_ConvolutionBackward"
    for ours, exact in zip(
        found, results(lambda x: F.conv2d(x, kernels, padding=1), exact_images, kernels), strict=True
    ):
        assert (ours - exact).norm() < 1e-5 * exact.norm()


def test_winograd_computes_no_gradient_that_a_pass_does_not_ask_for(monkeypatch):
    monkeypatch.setattr(winograd, "_kernel_gradient", lambda *_: pytest.fail("the kernels' gradient was taken"))
    images = torch.randn(1, 5, 4, 4, requires_grad=True)
    assert torch.autograd.grad(conv()(images).sum(), images)[0].any()


def test_evaluation_and_badly_tiled_maps_take_the_plain_convolution():
    for layer, side in ((conv().eval(), 8), (conv(), 5)):
        images = torch.randn(2, 5, side, side)
        assert torch.equal(layer(images), F.conv2d(images, layer.weight, padding=1))


def twins(stride=8):
    plain = timm.create_model("test_resnet", num_classes=3).double().to(memory_format=torch.channels_last)
    nn.init.normal_(plain.bn1.weight)
    nn.init.normal_(plain.bn1.bias)
    fast = SagNet(copy.deepcopy(plain), stride, size=32)
    take_shortcuts(fast)
    return SagNet(plain, stride, size=32), fast


@pytest.mark.parametrize("side", [32, 37])
@pytest.mark.parametrize("case", ["training", "evaluation", "cut in the stem", "hooked"])
def test_a_stem_that_pools_first_gives_the_same_features_gradients_and_statistics(side, case):
    images, found = torch.randn(3, 3, side, side, dtype=torch.float64), []
    for network in twins(2 if case == "cut in the stem" else 8):
        seen = []
        if case == "hooked":
            network.backbone.act1.register_forward_hook(lambda _, __, output, seen=seen: seen.append(output))
        features = network.train(case != "evaluation").extractor(images)
        gradients = torch.autograd.grad(features.sin().sum(), [*network.extractor.parameters()])
        found.append([features, gradients, seen, network.state_dict()])
    torch.testing.assert_close(*found, rtol=1e-9, atol=1e-9)


def test_a_small_batch_keeps_its_bits(monkeypatch):
    monkeypatch.undo()
    images, found = torch.randn(6, 3, 32, 32), []
    for network in twins():
        logits = network.backbone.float()(images)
        found.append([logits, torch.autograd.grad(logits.sin().sum(), [*network.backbone.parameters()])])
    torch.testing.assert_close(*found, rtol=0, atol=0)


def test_the_stem_keeps_one_large_map_for_the_backward_pass_and_takes_bf16():
    maps = torch.randn(2, 32, 16, 16, requires_grad=True)
    backbone = twins()[1].backbone.float()
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x.numel()) or x, lambda x: x):
        exact = backbone.maxpool(backbone.act1(backbone.bn1(maps)))
    assert kept.count(maps.numel()) == 1
    with torch.autocast("cpu", torch.bfloat16):
        rounded = backbone.maxpool(backbone.act1(backbone.bn1(maps.bfloat16())))
    assert rounded.dtype == torch.bfloat16 and (rounded - exact).norm() < 0.01 * exact.norm()
    ours, theirs = (torch.autograd.grad(result.float().square().sum(), maps)[0] for result in (rounded, exact))
    assert F.cosine_similarity(ours.flatten(), theirs.flatten(), 0) > 0.95
