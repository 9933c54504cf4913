"""Our own training loop, and its data alone, as contenders."""

from collections.abc import Callable
from itertools import count
from typing import Any

from pytorch_lightning import Callback

from sagnet_rp.cli.main import keep_freed_memory
from sagnet_rp.loading.batches import TrainingBatches
from sagnet_rp.runs.config import run_settings
from sagnet_rp.runs.trainer import FiniteGuard, make_trainer, quiet_lightning
from sagnet_rp.settings.loading import Tree
from sagnet_rp.training.fine_tuning import FineTuning
from sagnet_rp.training.module import TrainingData, TrainingModule
from sagnet_rp.training.pipeline import start_model
from sagnet_rp.training.plan import RunPlan


class _Pause(Callback):
    def __init__(self, pause: Callable[[], None]) -> None:
        self.pause = pause

    def on_train_batch_end(self, *args: Any) -> None:
        self.pause()


def training(pause: Callable[[], None], configs: list[str], changes: Tree) -> None:
    plan, module, batches = _prepare(configs, changes)
    settings = plan.settings.trainer
    with quiet_lightning():
        trainer = make_trainer(settings, plan.device, settings.precision, None, [FiniteGuard(), _Pause(pause)])
        trainer.fit(module, datamodule=TrainingData(batches))


def data(pause: Callable[[], None], configs: list[str], changes: Tree) -> None:
    """Batches drawn, gathered and augmented, with no network."""
    plan, _, batches = _prepare(configs, changes)
    for raw in batches.loader(count(), plan.device):
        batches.finish(raw, plan.device)
        pause()


def _prepare(configs: list[str], changes: Tree) -> tuple[RunPlan, TrainingModule, TrainingBatches]:
    keep_freed_memory()  # as `sagnet-rp train` does
    settings = run_settings(configs, changes | {"model.weights": "random", "trainer.max_steps": 10**6})
    plan = RunPlan.make(settings)
    model = start_model(settings, plan.split.classes)
    module = FineTuning(plan).module_for(model, plan.split)
    return plan, module, TrainingBatches(plan.split, settings.data, model.preprocessing, settings.seed)
