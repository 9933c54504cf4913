"""What every Lightning job of ours shares: safe checkpoints, a progress bar, and a stop on a non-finite loss."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.plugins.io import TorchCheckpointIO

from sagnet_rp.errors import UserError
from sagnet_rp.files.progress import progress
from sagnet_rp.files.tensors import load_tensors, save_tensors

LIGHTNING_PRECISION: dict[str, Any] = {"bf16": "bf16-mixed", "float32": "32-true"}


class AtomicCheckpointIO(TorchCheckpointIO):
    """A Trainer plugin: a kill or a full disk leaves the previous checkpoint whole."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        save_tensors(checkpoint, Path(path))

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return load_tensors(Path(path))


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
            self.advance(note=f"loss {outputs['loss'] * trainer.accumulate_grad_batches:.3f}" if due else None)

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.stack.close()

    def on_exception(self, trainer: Trainer, module: LightningModule, exception: BaseException) -> None:
        self.stack.close()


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
