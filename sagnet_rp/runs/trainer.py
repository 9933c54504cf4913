"""Lightning's Trainer as every job of ours uses it: its factory, the one way to call `fit`, and shared callbacks."""

import logging
import os
import shutil
import signal
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.loggers import Logger, TensorBoardLogger
from pytorch_lightning.plugins import MixedPrecision
from pytorch_lightning.plugins.environments import LightningEnvironment, SLURMEnvironment, TorchElasticEnvironment
from pytorch_lightning.plugins.io import TorchCheckpointIO
from pytorch_lightning.utilities.exceptions import SIGTERMException

from sagnet_rp.errors import UserError
from sagnet_rp.files.formats import FORMAT
from sagnet_rp.files.progress import progress
from sagnet_rp.files.tensors import load_tensors, save_tensors
from sagnet_rp.hardware import exact_float32
from sagnet_rp.settings.train import TrainerSettings

LIGHTNING_PRECISION: dict[str, Any] = {"bf16": "bf16-mixed", "fp16": None, "float32": "32-true"}


def make_trainer(
    settings: TrainerSettings,
    device: torch.device,
    precision: str,
    out: Path | None,
    callbacks: list[Callback],
    loggers: Sequence[Logger] = (),
) -> Trainer:
    """Return a Trainer that logs to TensorBoard under `out`. Validation and checkpoints are left to the callbacks."""
    processes = settings.devices * settings.nodes
    plugins: list[Any] = [AtomicCheckpointIO(), *_cluster(settings)]
    if precision == "fp16":
        plugins.append(MixedPrecision("16-mixed", device.type, torch.amp.GradScaler(device.type)))
    with quiet_lightning():
        return Trainer(
            accelerator=device.type,
            devices=settings.devices if device.index is None else [device.index + n for n in range(settings.devices)],
            num_nodes=settings.nodes,
            strategy="auto" if processes == 1 else "ddp",
            precision=LIGHTNING_PRECISION[precision],
            max_steps=settings.max_steps,
            accumulate_grad_batches=settings.accumulate,
            log_every_n_steps=settings.log_every,
            logger=[TensorBoardLogger(out, "tensorboard", "", default_hp_metric=False), *loggers] if out else False,
            # Under SLURM, Lightning resumes from any hpc_ckpt file in this folder.
            default_root_dir=(out or Path(os.devnull)) / "checkpoints" / "requeued",
            callbacks=callbacks,
            plugins=plugins,
            benchmark=device.type == "cuda" and not settings.deterministic,
            deterministic=settings.deterministic or None,
            use_distributed_sampler=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )


def _cluster(settings: TrainerSettings) -> list[LightningEnvironment]:
    """Return the plugin that lets Lightning start the processes, unless a launcher has started just as many."""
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


class StepCallback(Callback):
    """`after_step` runs once an optimizer step, however many batches that takes."""

    step = 0

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.step = trainer.global_step

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, _: int) -> None:
        if trainer.global_step > self.step:
            self.step = trainer.global_step
            self.after_step(trainer, module, outputs, batch)

    def after_step(self, trainer: Trainer, module: Any, outputs: Any, batch: Any) -> None:
        raise NotImplementedError

    def is_due(self, trainer: Trainer, every: int) -> bool:
        return self.step % every == 0 or self.step == trainer.max_steps


class ResumePoint(StepCallback):
    """Goes last, so that the checkpoint holds what the other callbacks learnt from the step. Keeps the run's clock."""

    def __init__(self, path: Path, every: int, started: float) -> None:
        self.path, self.every, self.started = path, every, started

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    def after_step(self, trainer: Trainer, module: Any, outputs: Any, batch: Any) -> None:
        if self.is_due(trainer, self.every):
            trainer.save_checkpoint(self.path, weights_only=False)

    def state_dict(self) -> dict[str, Any]:
        return {"seconds": self.seconds, "format": FORMAT}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.started -= state["seconds"]


class FiniteGuard(Callback):
    """Stops on a non-finite loss, and lets no such state into a checkpoint.

    Losses are summed on the device and read only at logging steps, so a step never waits for the host.
    """

    def __init__(self) -> None:
        self.total = torch.zeros(())

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, outputs: Any, *args: Any) -> None:
        self.total = self.total + outputs["loss"].detach()
        if trainer.global_step % trainer.log_every_n_steps == 0:  # type: ignore[attr-defined]
            self.check(trainer, module)

    def on_save_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        self.check(trainer, module, *module.state_dict().values())

    def check(self, trainer: Trainer, module: LightningModule, *weights: torch.Tensor) -> None:
        finite = torch.stack([tensor.isfinite().all().to(module.device) for tensor in (self.total, *weights)]).all()
        if not trainer.strategy.reduce_boolean_decision(bool(finite)):
            raise UserError(
                f"the loss or the weights were no longer finite by step {trainer.global_step}. "
                "The last good checkpoint, if one was due, is kept; try a lower learning rate in a new folder"
            )


class StepProgress(Callback):
    """A bar over optimizer steps, with the time left, on standard error."""

    def __init__(self, description: str = "Training") -> None:
        self.description = description
        self.stack = ExitStack()
        self.advance: Callable[..., None] | None = None
        self.step = 0

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.step = trainer.global_step
        if trainer.is_global_zero:
            self.advance = self.stack.enter_context(progress(self.description, trainer.max_steps, self.step))

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, outputs: Any, *args: Any) -> None:
        if self.advance and trainer.global_step > self.step:
            self.step = trainer.global_step
            due = self.step % trainer.log_every_n_steps == 0  # type: ignore[attr-defined]
            losses = outputs.get("losses") or {"total": outputs["loss"]}
            name = next(iter(losses))
            self.advance(note=f"{name} loss {losses[name]:.3f}" if due else None)

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.stack.close()

    def on_exception(self, trainer: Trainer, module: LightningModule, exception: BaseException) -> None:
        self.stack.close()
