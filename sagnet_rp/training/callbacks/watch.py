"""Callbacks that every job of ours has: a stop on a non-finite loss, and a progress bar."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer

from sagnet_rp.errors import UserError
from sagnet_rp.files.progress import progress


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
