"""Style transfer as an augmentation. Styles come from the batch itself, and so from the sources only."""

from collections import deque
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from sagnet_rp.files.cache import file_sha256
from sagnet_rp.matching import adain, efdm
from sagnet_rp.rp.module import RandomProjection
from sagnet_rp.settings.data import AugmentSettings, StylizerSettings
from sagnet_rp.stylization.weights import PUBLIC, WeightFile, decoder_file, load_decoder, load_encoder

CPU_PIXELS, GPU_PIXELS = 200_000, 2_000_000
"""Pixels that go through a network at a time. Each holds about 800 bytes in float32."""


class BatchStylizer:
    """Repaints each image of `(B, 3, H, W)` in [0, 1], but the last, in the style of the next."""

    def __init__(self, settings: StylizerSettings, seed: int, precision: str) -> None:
        encoder, decoder = _weight_files(settings).values()
        self.encoder = load_encoder(encoder, torch.bfloat16 if precision == "bf16" else torch.float32)
        self.decoder = load_decoder(WeightFile.read(decoder), self.encoder)
        self.matcher, self.strength = adain if settings.method == "adain" else efdm, settings.strength
        # The network's own projections take the seeds from 0 up.
        self.rp = RandomProjection(settings.rp, -1 - seed) if settings.rp else None

    @torch.no_grad()
    def __call__(self, images: Tensor, number: int) -> Tensor:
        encoder, decoder = self.encoder.to(images.device), self.decoder.to(images.device)
        height, width = images.shape[2:]
        step = max(1, (CPU_PIXELS if images.is_cpu else GPU_PIXELS) // (height * width))
        features = torch.cat([deque(encoder.levels(part, depth=4), maxlen=1)[0] for part in images.split(step)])
        content, style = features[:-1], features[1:]
        styled = self.rp(content, style, self.matcher, number) if self.rp else self.matcher(content, style)
        painted = torch.cat([decoder(part) for part in content.lerp(styled, self.strength).split(step)])
        return painted[..., :height, :width].clamp_(0, 1)


def batch_stylizer(settings: AugmentSettings, seed: int, precision: str) -> BatchStylizer | None:
    """The `stylize` of `TrainingBatches`, if the settings ask for one."""
    return BatchStylizer(settings.stylizer, seed, precision) if settings.stylized else None


def stylizer_inputs(settings: AugmentSettings) -> dict[str, str]:
    """Hashes of the stylizer's weights, for a run's record."""
    files = _weight_files(settings.stylizer) if settings.stylized else {}
    return {f"stylizer.{part}": file_sha256(path) for part, path in files.items()}


def _weight_files(settings: StylizerSettings) -> dict[str, Path]:
    def given_or_public(part: str, given: Path | None) -> Path:
        return replace(PUBLIC[part], flag=f"--data.augment.stylizer.{part}").or_given(given)

    decoder = decoder_file(given_or_public("decoder", settings.decoder))
    return {"encoder": given_or_public("encoder", settings.encoder), "decoder": decoder}
