"""`train-decoder`: folders of images in, a run folder with `decoder.pth` out."""

import hashlib
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from torch.utils.data import DataLoader

from sagnet_rp import hardware
from sagnet_rp.errors import UserError
from sagnet_rp.files.formats import FORMAT, check_format
from sagnet_rp.files.progress import notice, track
from sagnet_rp.files.tensors import load_tensors
from sagnet_rp.files.walk import find_images
from sagnet_rp.files.writing import write_json
from sagnet_rp.runs import migrate
from sagnet_rp.runs.run import holding, refuse_changes
from sagnet_rp.runs.trainer import FiniteGuard, StepProgress, fit, make_trainer
from sagnet_rp.settings.decoder import DecoderSettings
from sagnet_rp.settings.loading import flatten
from sagnet_rp.settings.train import TrainerSettings
from sagnet_rp.stylization.adaattn import AdaAttN, AdaAttNObjective
from sagnet_rp.stylization.decoder_training import CropBatches, DecoderTraining, SquareImages
from sagnet_rp.stylization.objectives import AdaINObjective, EFDMObjective, Objective
from sagnet_rp.stylization.vgg import Decoder, Encoder
from sagnet_rp.stylization.weights import (
    DECODER,
    DTYPES,
    RECIPE,
    WeightFile,
    adaattn_files,
    decoder_file,
    load_adaattn,
    load_decoder,
    load_encoder,
)

NETWORK = "objective.network."
FREE_TO_CHANGE = {"save_every", "workers", "device", "precision"}
SAMPLES = 4


class DecoderRun(Callback):
    """Writes `recipe.json`, and `decoder.pth` and `last.ckpt` whenever they are due."""

    def __init__(self, folder: Path, settings: DecoderSettings, encoder: str, batches: CropBatches) -> None:
        self.folder, self.settings, self.encoder = folder, settings, encoder
        self.decoder, self.checkpoint = folder / DECODER, folder / "last.ckpt"
        self.recipe = {
            "format": FORMAT,
            **settings.model_dump(mode="json"),
            "encoder": encoder,
            "content_images": len(batches.contents.paths),
            "style_images": len(batches.styles.paths),
            "image_sizes": _sizes_digest([*batches.contents.paths, *batches.styles.paths]),
        }

    def open(self) -> int:
        """Claim the folder, and give the step at which training starts."""
        step = 0
        if self.checkpoint.exists():
            saved = load_tensors(self.checkpoint)
            if not isinstance(saved, dict) or "recipe" not in saved:
                raise UserError(f"{self.checkpoint} was not written by train-decoder. Choose another --out")
            step = saved["global_step"]
            self._check_same_recipe(saved["recipe"], step)
            notice(f"{self.folder} has {step} of {self.settings.steps} steps done")
            self._write_decoder(saved["state_dict"])  # the run may have been killed between the two files
        elif self.decoder.exists():
            raise UserError(f"{self.decoder} exists, with no checkpoint to resume from. Choose another --out")
        if step < self.settings.steps:
            write_json(self.folder / RECIPE, self.recipe)
        return step

    def _check_same_recipe(self, saved: dict[str, Any], step: int) -> None:
        """Refuse to resume with another recipe than the checkpoint's."""
        check_format(saved.get("format"), self.checkpoint)
        schedule_follows_length = self.settings.adam.cooldown_share or self.settings.loss.reconstruct_share
        free = FREE_TO_CHANGE if schedule_follows_length else FREE_TO_CHANGE | {"steps"}
        given = flatten(self.recipe)
        stored = migrate.decoder_recipe(saved, self.recipe, DecoderSettings().model_dump(mode="json"))
        then, now = ({key: side[key] for key in side if key not in {*free, "format"}} for side in (stored, given))
        advice = "Resume with the same recipe, or choose another --out and start from its decoder with --init"
        refuse_changes(self.folder, then, now, step >= saved["steps"], advice=advice)

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        if module.save_is_due:
            trainer.save_checkpoint(self.checkpoint)  # first, as it is refused if the weights are not finite
            self._write_decoder(module.state_dict())

    def _write_decoder(self, module_state: dict[str, Any]) -> None:
        state = {key.removeprefix(NETWORK): value for key, value in module_state.items() if key.startswith(NETWORK)}
        WeightFile(self.decoder, state, self.settings.method, self.encoder).write()

    def on_save_checkpoint(self, trainer: Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint["recipe"] = self.recipe


def _sizes_digest(paths: list[Path]) -> str:
    """It notices a replaced image, and survives a copy to another machine."""
    sizes = [path.stat().st_size if path.exists() else 0 for path in paths]
    return hashlib.sha256(repr(sizes).encode()).hexdigest()[:12]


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
            raise UserError(f"{folder} holds no images")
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
