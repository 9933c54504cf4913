"""What a GPU would get, as far as a CPU can tell."""

import pytest
import torch
from torch.nn import functional as F

from sagnet_rp.matching import adain
from sagnet_rp.stylization.optimising import OptimisingMethod
from sagnet_rp.stylization.vgg import Encoder, padded


@pytest.mark.parametrize("mode", ["reflect", "replicate"])
def test_padding_stays_channels_last(noise, monkeypatch, mode):
    x = noise(2, 5, 4, 6).contiguous(memory_format=torch.channels_last)
    assert padded(x.to("meta"), 1, mode).is_contiguous(memory_format=torch.channels_last)
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    assert torch.equal(padded(x, 1, mode), F.pad(x, [1] * 4, mode=mode))


def test_float32_is_not_tf32(make, picture):
    stylizer, seen = make(), set()
    method = stylizer.loaded.method
    note = lambda *_: seen.add(torch.backends.cudnn.conv.fp32_precision)  # noqa: E731
    with method.encoder["2"].register_forward_hook(note), method.decoder.register_forward_hook(note):
        stylizer(picture("c.png"), picture("s.png"))
    assert (seen, torch.backends.cudnn.conv.fp32_precision) == ({"ieee"}, "tf32")


@torch.no_grad()
def test_optimising_stays_on_the_device_and_reads_nothing_back():
    with torch.device("meta"):
        method, image = OptimisingMethod(Encoder(), None, adain, 1, 0), torch.empty(1, 3, 24, 24)
    assert method.render(method.content(image), [(method.style(image), 1)], None).is_meta
