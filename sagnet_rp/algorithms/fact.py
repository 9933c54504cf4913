"""Fourier augmented co-teacher, FACT (Xu et al. 2021)."""

import math
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import kl_div

from sagnet_rp.algorithms.base import Algorithm, Batch, Network
from sagnet_rp.algorithms.penalties import checked
from sagnet_rp.settings.plugins import LogUniform


class FACT(Algorithm):
    """Learns from each image and its Fourier mix. On each of the two it should agree with a teacher on the other.

    The two KL divergences, at `temperature`, each have a `weight` that ramps up over the first `warmup` of the run.
    """

    search: ClassVar = {"weight": LogUniform(0.2, 20)}

    def __init__(
        self, weight: float = 2.0, decay: float = 0.9995, temperature: float = 10.0, warmup: float = 0.1
    ) -> None:
        super().__init__()
        self.weight, self.teacher_decay = checked("weight", weight), checked("decay", decay, 1)
        self.temperature, self.warmup = checked("temperature", temperature), checked("warmup", warmup)

    def forward(self, batch: Batch, network: Network) -> dict[str, Tensor]:
        pixels = network.to_pixels(batch.images)
        partners = torch.randperm(len(pixels), device=pixels.device)
        spectra = torch.fft.rfft2(pixels)
        amplitudes = spectra.abs().lerp(spectra.abs()[partners], torch.rand_like(pixels[:, :1, :1, :1]))
        mixed = torch.fft.irfft2(torch.polar(amplitudes, spectra.angle()), pixels.shape[2:]).clamp(0, 1)

        both, labels = torch.cat([batch.images, network.from_pixels(mixed)]), batch.labels.repeat(2)
        logits, taught = network(both, labels=labels).logits, network.teacher(both).roll(len(pixels), 0)
        student, teacher = ((values / self.temperature).log_softmax(1) for values in (logits, taught))
        ramp = math.exp(-5 * max(0, 1 - batch.step / max(1, self.warmup * batch.steps)) ** 2)
        agreement = kl_div(student, teacher, reduction="sum", log_target=True) / len(pixels)
        return {"content": batch.cross_entropy(logits, labels), "fact": self.weight * ramp * agreement}
