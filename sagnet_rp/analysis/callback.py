"""Shape bias in TensorBoard, while a model trains."""

from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer
from torch import nn

from sagnet_rp.analysis.models import observe
from sagnet_rp.analysis.observer import evaluation_mode
from sagnet_rp.analysis.readouts import StimulusViews, Viewing
from sagnet_rp.data.cue_conflict import find_stimuli
from sagnet_rp.settings.shape_bias import ShapeBiasLogSettings
from sagnet_rp.settings.train import TrainSettings

LOGGED = ("shape_bias", "shape_accuracy", "texture_accuracy")


class ShapeBiasLogger(Callback):
    """Measures `model`, which shares the weights in training, at the start, every so many steps, and at the end.

    It changes nothing in the training. Tags name the readout and the size: `shape_bias/imagenet_head_224px`.
    """

    def __init__(self, settings: ShapeBiasLogSettings, model: nn.Module) -> None:
        self.settings, self.observer = settings, observe(model, "the model")
        size = settings.size or self.observer.preprocessing.size
        self.views = StimulusViews(find_stimuli(settings.stimuli), size, batch_size=32)
        self.measured = -1

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.observer.module.to(module.device)
        self.measured = trainer.global_step or -1  # a resumed run goes on with the curve that it has
        self._measure(trainer, module)

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *args: Any) -> None:
        if trainer.global_step % self.settings.every == 0:
            self._measure(trainer, module)

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._measure(trainer, module)

    def _measure(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.global_step == self.measured or not trainer.is_global_zero:
            return
        self.measured = trainer.global_step
        with evaluation_mode(module):  # extra layers hook into the backbone, but belong to the Lightning module
            figures = Viewing(self.observer, self.views, quiet=True).score(self.settings.readout).figures()
        tag = f"{figures['readout']}_{figures['size']}px"
        values = {f"{name}/{tag}": figures[name] for name in LOGGED if figures[name] is not None}
        for logger in trainer.loggers:
            logger.log_metrics(values, trainer.global_step)


def watchers(settings: TrainSettings, model: nn.Module) -> list[Callback]:
    """What the settings ask to have measured during a run."""
    return [ShapeBiasLogger(settings.shape_bias, model)] if settings.shape_bias else []
