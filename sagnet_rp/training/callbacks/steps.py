"""Callbacks that count optimizer steps, and the checkpoint that a run resumes from."""

import time
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer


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
        return {"seconds": self.seconds, "format": 1}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.started -= state["seconds"]
