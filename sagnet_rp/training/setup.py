"""What the stages of training know of their run, and what they report."""

import copy
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.loggers import Logger

from sagnet_rp.datasets.splits import Split
from sagnet_rp.errors import UserError
from sagnet_rp.hardware import pick_device, pick_precision
from sagnet_rp.layers.base import LayerSpec, PlacedLayers
from sagnet_rp.layers.plugin import Plugin, build_each
from sagnet_rp.loading.preprocessing import Preprocessing
from sagnet_rp.models.backbones import classifier_of
from sagnet_rp.models.classifier import Classifier
from sagnet_rp.runs.run import RunFolder
from sagnet_rp.runs.stage import Stage
from sagnet_rp.runs.trainer import make_trainer
from sagnet_rp.sagnet.network import SagNet
from sagnet_rp.settings.loading import Tree
from sagnet_rp.settings.train import TrainSettings
from sagnet_rp.training.module import TrainingModule
from sagnet_rp.training.target import Teacher


@dataclass(frozen=True)
class Setup:
    """A run's settings and classes, without any of its data."""

    settings: TrainSettings
    layers: dict[str, Plugin]
    algorithm: Plugin
    folder: RunFolder
    teacher: Teacher | None
    is_trial: bool = field(default=False, kw_only=True)
    """Whether it is one fit of a cross-validation, which says nothing of its folder and cannot resume."""

    @cached_property
    def device(self) -> torch.device:
        device = pick_device(self.settings.trainer.device)
        if device.type == "cuda" and (device.index or 0) + self.settings.trainer.devices > torch.cuda.device_count():
            raise UserError(
                f"trainer.devices: this machine has {torch.cuda.device_count()} CUDA devices, counted from 0"
            )
        return device

    @cached_property
    def precision(self) -> str:
        return pick_precision(self.settings.trainer.precision, self.device, scaled=True)

    @cached_property
    def loggers(self) -> list[Logger]:
        """The user's own loggers, beside TensorBoard."""
        return build_each("trainer.loggers", self.settings.trainer.loggers, Logger, self.folder.path)

    def trainer_for(self, precision: str, callbacks: Sequence[Callback | None]) -> Trainer:
        """Return a Trainer. The user's callbacks come before the last of ours, which saves their state too."""
        settings = self.settings.trainer
        ours = [callback for callback in callbacks if callback]
        theirs = build_each("trainer.callbacks", settings.callbacks, Callback, self.folder.path)
        together = [*ours[:-1], *theirs, ours[-1]]
        return make_trainer(settings, self.device, precision, self.folder.path, together, self.loggers)

    def module_around(
        self, network: SagNet, sources: int, preprocessing: Preprocessing | None = None
    ) -> TrainingModule:
        """Return the Lightning module that trains this network with the run's layers and algorithm."""
        backbone = network.backbone
        start = copy.deepcopy(backbone) if self.algorithm.takes("backbone") else None
        specs = []
        for name, plugin in self.layers.items():
            specs += [LayerSpec(name, place, plugin.build) for place in self.settings.layers[name].strides]
        layers = PlacedLayers(backbone, specs)
        classes, channels = classifier_of(backbone).weight.shape[:2]
        domains = sources + bool(self.settings.adaptation)
        algorithm = self.algorithm.build(
            channels=channels, classes=classes, sources=sources, domains=domains, backbone=start
        )
        return TrainingModule(network, self.settings, layers, algorithm, sources, preprocessing)


@dataclass(frozen=True)
class Training:
    """What a stage of training did."""

    selection: str
    """The rule that chose its model."""
    selected_step: int = 0
    clipped_share: float | None = None
    probe: Tree | None = None
    """A probe's penalty, and each candidate's score."""
    earlier_seconds: float = 0.0
    """The time that the run had taken before it resumed."""
    last_model: Callable[[], Classifier] | None = None
    """Builds the model of the last step, where that is not the chosen one."""
    step_models: Iterable[tuple[int, Classifier]] = ()
    """The model of each validated step, where a search may choose the step later."""


@dataclass(frozen=True)
class TrainingStage(Stage):
    setup: Setup
    claim: Callable[[], None] = lambda: None
    """Takes the run's folder, and comes before any writing to it."""
    started: float = field(default_factory=time.monotonic)

    @property
    def settings(self) -> TrainSettings:
        return self.setup.settings

    def __call__(self, model: Classifier, split: Split) -> tuple[Classifier, Training]:
        raise NotImplementedError
