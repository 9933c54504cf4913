"""The one Trainer factory, and the one way to call `fit`."""

import logging
import os
import shutil
import signal
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.loggers import TensorBoardLogger
from pytorch_lightning.plugins import MixedPrecision
from pytorch_lightning.plugins.environments import LightningEnvironment, SLURMEnvironment, TorchElasticEnvironment
from pytorch_lightning.plugins.io import TorchCheckpointIO
from pytorch_lightning.utilities.exceptions import SIGTERMException

from sagnet_rp.errors import UserError
from sagnet_rp.files.tensors import load_tensors, save_tensors
from sagnet_rp.hardware import exact_float32
from sagnet_rp.settings.train import TrainerSettings

LIGHTNING_PRECISION: dict[str, Any] = {"bf16": "bf16-mixed", "fp16": None, "float32": "32-true"}


def make_trainer(
    settings: TrainerSettings, device: torch.device, precision: str, out: Path | None, callbacks: list[Callback]
) -> Trainer:
    """Logs to TensorBoard under `out`, if given. Validation and checkpoints are left to the callbacks."""
    processes = settings.devices * settings.nodes
    plugins: list[Any] = [AtomicCheckpointIO(), *_cluster(settings)]
    if precision == "fp16":
        plugins.append(MixedPrecision("16-mixed", device.type, torch.amp.GradScaler(device.type)))
    with quiet_lightning():
        return Trainer(
            accelerator=device.type,
            devices=[device.index] if processes == 1 and device.index is not None else settings.devices,
            num_nodes=settings.nodes,
            strategy="auto" if processes == 1 else "ddp",
            precision=LIGHTNING_PRECISION[precision],
            max_steps=settings.max_steps,
            accumulate_grad_batches=settings.accumulate,
            log_every_n_steps=settings.log_every,
            logger=TensorBoardLogger(out, "tensorboard", "", default_hp_metric=False) if out else False,
            # Under SLURM, Lightning resumes from any hpc_ckpt file in this folder.
            default_root_dir=(out or Path(os.devnull)) / "checkpoints" / "requeued",
            callbacks=callbacks,
            plugins=plugins,
            benchmark=device.type == "cuda",
            use_distributed_sampler=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )


def _cluster(settings: TrainerSettings) -> list[LightningEnvironment]:
    """Lightning starts the processes itself, unless a launcher has started exactly as many as are wanted."""
    wanted = settings.devices * settings.nodes
    launchers = [kind for kind in (TorchElasticEnvironment, SLURMEnvironment) if kind.detect()]
    if wanted == 1 or not launchers:
        return [LightningEnvironment()] if wanted == 1 else []
    started = int(os.environ["SLURM_NTASKS" if launchers[0] is SLURMEnvironment else "WORLD_SIZE"])
    if started == wanted:
        return []
    if launchers[0] is SLURMEnvironment and started == settings.nodes == 1:
        return [LightningEnvironment()]
    raise UserError(
        f"trainer.devices x trainer.nodes is {wanted}, but the launcher started {started} processes: "
        f"ask it for {settings.devices} on each of {settings.nodes} machines"
    )


def fit(trainer: Trainer, module: LightningModule, data: Any, checkpoint: Path | None = None) -> None:
    """Train on a loader or a data module. Ctrl-C is a KeyboardInterrupt, and termination exits with 143.

    Lightning would exit with 1 and with 0, and leave Ctrl-C ignored.
    """
    shutil.rmtree(trainer.default_root_dir, ignore_errors=True)  # a checkpoint there was taken in mid-step
    on_interrupt = signal.getsignal(signal.SIGINT)
    try:
        with quiet_lightning(), exact_float32() if trainer.precision == "32-true" else nullcontext():
            trainer.fit(module, data, ckpt_path=checkpoint, weights_only=True)
    except SIGTERMException:
        raise SystemExit(143) from None
    except SystemExit as stop:
        if not isinstance(stop.__context__, KeyboardInterrupt):
            raise
        signal.signal(signal.SIGINT, on_interrupt)
        raise stop.__context__ from None


class AtomicCheckpointIO(TorchCheckpointIO):
    """A Trainer plugin: a kill or a full disk leaves the previous checkpoint whole."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        save_tensors(checkpoint, Path(path))

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return load_tensors(Path(path))


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Silence Lightning's banners, and its advice on loaders and resuming, which does not apply to ours."""
    loggers = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        for advice in ("many workers", "persistent_workers", "resuming from", "in eval mode", "LeafSpec", "GPU avail"):
            warnings.filterwarnings("ignore", message=f".*{advice}")
        try:
            for logger in loggers:
                logger.setLevel(logging.WARNING)
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
