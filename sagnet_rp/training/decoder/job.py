"""`train-decoder`: folders of images in, a run folder with `decoder.pth` out."""

import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader

from sagnet_rp import hardware
from sagnet_rp.data.images import find_images
from sagnet_rp.data.style_crops import CropBatches, SquareImages
from sagnet_rp.errors import UserError
from sagnet_rp.files.progress import track
from sagnet_rp.settings.decoder import DecoderSettings
from sagnet_rp.settings.train import TrainerSettings
from sagnet_rp.stylization.adaattn import AdaAttN, AdaAttNObjective
from sagnet_rp.stylization.decoder import Decoder
from sagnet_rp.stylization.encoder import Encoder
from sagnet_rp.stylization.objectives import AdaINObjective, EFDMObjective, Objective
from sagnet_rp.stylization.weight_files import WeightFile
from sagnet_rp.stylization.weights import (
    DTYPES,
    adaattn_files,
    decoder_file,
    load_adaattn,
    load_decoder,
    load_encoder,
)
from sagnet_rp.training.callbacks.watch import FiniteGuard, StepProgress
from sagnet_rp.training.decoder.module import DecoderTraining
from sagnet_rp.training.decoder.run import DecoderRun
from sagnet_rp.training.guard import holding
from sagnet_rp.training.trainer import fit, make_trainer

SAMPLES = 4


def train_decoder(
    settings: DecoderSettings,
    content: Sequence[Path],
    style: Sequence[Path],
    out: Path,
    encoder: Path | None = None,
    init: Path | None = None,
) -> dict[str, Any]:
    """Train in the folder `out`, or carry on from its checkpoint. `init` is a decoder to start from."""
    device = hardware.pick_device(settings.device)
    precision = hardware.pick_precision(settings.precision, device)
    batches = _batches(settings, content, style)
    module = _module(settings, load_encoder(encoder, DTYPES[precision]), init, batches).to(device)
    run = DecoderRun(out, settings, module.encoder.fingerprint(), batches)
    started = time.monotonic()
    with holding(out):
        if (first_step := run.open()) < settings.steps:
            _train(module, batches, run, first_step, device)
    return {
        "decoder": str(run.decoder),
        "method": settings.method,
        "steps": max(first_step, settings.steps),
        "resumed_at": first_step,
        "seconds": round(time.monotonic() - started, 1),
        "precision": precision,
    }


def _train(
    module: DecoderTraining, batches: CropBatches, run: DecoderRun, first_step: int, device: torch.device
) -> None:
    settings = run.settings
    if bank := settings.crops.style_bank:
        module.fill_bank(track(batches.styles.spread(bank), "Summarising styles", bank))
    workers = min(settings.workers, os.cpu_count() or 1)
    loader = DataLoader(batches, batch_size=None, sampler=_Steps(first_step, settings.steps), num_workers=workers)
    length = TrainerSettings(max_steps=settings.steps, log_every=min(20, settings.save_every))
    # No autocast, whatever the precision: the networks cast for themselves.
    trainer = make_trainer(length, device, "float32", run.folder, [FiniteGuard(), StepProgress(), run])
    fit(trainer, module, loader, run.checkpoint if first_step else None)


def _batches(settings: DecoderSettings, content: Sequence[Path], style: Sequence[Path]) -> CropBatches:
    crops = settings.crops
    contents, styles = (
        SquareImages(_images_in(paths), crops.resize, crops.swap_channels) for paths in (content, style)
    )
    return CropBatches(contents, styles, crops.batch_size, crops.sides, crops.style_bank, settings.seed)


def _images_in(folders: Sequence[Path]) -> list[Path]:
    found = {folder: find_images(folder) for folder in folders}
    for folder, paths in found.items():
        if not paths:
            raise UserError(f"{folder} holds no pictures")
    return [path for paths in found.values() for path in paths]


def _module(settings: DecoderSettings, encoder: Encoder, init: Path | None, batches: CropBatches) -> DecoderTraining:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(settings.seed)
        objective = _objective(settings.method, encoder, init)
    contents, styles = (torch.stack(list(images.spread(SAMPLES))) for images in (batches.contents, batches.styles))
    return DecoderTraining(encoder, objective, settings, samples=(contents, styles.roll(1, 0)))


def _objective(method: str, encoder: Encoder, init: Path | None) -> Objective:
    if method == "adaattn":
        return AdaAttNObjective(_first_adaattn(encoder, init))
    decoder = load_decoder(WeightFile.read(decoder_file(init)), encoder) if init else Decoder(encoder.dtype)
    return AdaINObjective(decoder) if method == "adain" else EFDMObjective(decoder)


def _first_adaattn(encoder: Encoder, init: Path | None) -> AdaAttN:
    """`init` may be AdaAttN's own weights, or an AdaIN decoder."""
    files = [WeightFile.read(path) for path in adaattn_files(init)] if init else []
    if files and "1.weight" not in files[0].state:
        return load_adaattn(files, encoder)
    network = AdaAttN(encoder.dtype)
    if files:
        network.start_from(load_decoder(files[0], encoder))
    return network


class _Steps:
    """The steps that are left. It has no length, or Lightning would count the restored steps against it."""

    def __init__(self, first: int, stop: int) -> None:
        self.steps = range(first, stop)

    def __iter__(self) -> Any:
        return iter(self.steps)
