"""Everything about a run that can be checked before any long work, and what a stage of it is."""

import copy
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Self
from urllib.parse import quote

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.loggers import Logger

from sagnet_rp.algorithms import load_algorithm
from sagnet_rp.algorithms.base import ERM
from sagnet_rp.datasets.benchmarks import open_dataset
from sagnet_rp.datasets.dataset import Dataset
from sagnet_rp.datasets.identity import with_measured_range
from sagnet_rp.datasets.splits import Split, choose_domains
from sagnet_rp.errors import UserError, first_few
from sagnet_rp.files.cache import content_hashes
from sagnet_rp.files.writing import check_outside
from sagnet_rp.hardware import pick_device
from sagnet_rp.layers.base import Layer, LayerSpec, PlacedLayers
from sagnet_rp.layers.plugin import Plugin, build_each
from sagnet_rp.loading.preprocessing import Preprocessing
from sagnet_rp.models.backbones import check_backbone, classifier_of, exact_name
from sagnet_rp.models.classifier import Classifier
from sagnet_rp.models.weights import weights_file
from sagnet_rp.runs.held_out import ScoredSplit, honest_split
from sagnet_rp.runs.provenance import Provenance, images_of
from sagnet_rp.runs.run import RunFolder, provenance_of
from sagnet_rp.runs.trainer import make_trainer
from sagnet_rp.sagnet.network import SagNet
from sagnet_rp.settings.loading import Tree
from sagnet_rp.settings.train import TrainSettings
from sagnet_rp.stylization.augmentation import stylizer_inputs
from sagnet_rp.training.adaptation import Teacher, adaptation_inputs, for_target, with_new_site
from sagnet_rp.training.averaging import SWAD
from sagnet_rp.training.module import TrainingModule


@dataclass(frozen=True)
class Setup:
    """What a stage knows of its run, which is nothing of the data."""

    settings: TrainSettings
    layers: dict[str, Plugin]
    algorithm: Plugin
    folder: RunFolder
    teacher: Teacher | None

    @cached_property
    def device(self) -> torch.device:
        device = pick_device(self.settings.trainer.device)
        if device.type == "cuda" and (device.index or 0) + self.settings.trainer.devices > torch.cuda.device_count():
            raise UserError(
                f"trainer.devices: this machine has {torch.cuda.device_count()} CUDA devices, counted from 0"
            )
        return device

    @cached_property
    def loggers(self) -> list[Logger]:
        """The user's own, beside TensorBoard."""
        return build_each("trainer.loggers", self.settings.trainer.loggers, Logger, self.folder.path)

    def trainer_for(self, precision: str, callbacks: Sequence[Callback | None]) -> Trainer:
        """The user's callbacks come before the last of ours, which saves their state too."""
        settings, (*early, last) = self.settings.trainer, filter(None, callbacks)
        theirs = build_each("trainer.callbacks", settings.callbacks, Callback, self.folder.path)
        return make_trainer(settings, self.device, precision, self.folder.path, [*early, *theirs, last], self.loggers)

    def module_around(
        self, network: SagNet, sources: int, preprocessing: Preprocessing | None = None
    ) -> TrainingModule:
        """The run's layers and algorithm, on this network."""
        backbone = network.backbone
        start = copy.deepcopy(backbone) if self.algorithm.takes("backbone") else None
        specs = [
            LayerSpec(name, place, plugin.build)
            for name, plugin in self.layers.items()
            for place in self.settings.layers[name].strides
        ]
        layers = PlacedLayers(backbone, specs)
        classes, channels = classifier_of(backbone).weight.shape[:2]
        algorithm = self.algorithm.build(channels=channels, classes=classes, sources=sources, backbone=start)
        return TrainingModule(network, self.settings, layers, algorithm, sources, preprocessing)


class Stage:
    """`stage(model, split) -> model`. It is given only the `parts` of the split that it declares."""

    parts: ClassVar[tuple[str, ...]]

    def __init__(self, setup: Setup, claim: Callable[[], None] = lambda: None) -> None:
        """`claim` takes the run's folder, and comes before any writing to it."""
        self.setup, self.settings, self.claim = setup, setup.settings, claim
        self.started = time.monotonic()
        self.last: Callable[[], Classifier] | None = None
        """Gives the model of the last step, where that may not be the chosen one."""
        self.steps: Iterable[tuple[int, Classifier]] = ()
        """The model of each validated step, where a search may choose the step later."""
        self.facts: Tree = {}
        """The keys of `result.json` that only the stage knows."""

    def __call__(self, model: Classifier, split: Split) -> Classifier:
        raise NotImplementedError


@dataclass(frozen=True)
class RunPlan(Setup):
    dataset: Dataset
    scored: ScoredSplit
    earlier: Provenance
    """That of the starting weights and the teacher."""
    provenance: Provenance
    inputs: dict[str, str]
    broken: list[str]

    @classmethod
    def make(cls, settings: TrainSettings, dataset: Dataset | None = None) -> Self:
        """Leaves the device alone, since a cluster's login node plans for cards that it lacks."""
        check_backbone(settings.model.backbone)
        dataset = dataset or open_dataset(settings.data)
        target = "+".join(choose_domains(dataset, settings.data)[1] or settings.data.target)
        parts = settings.method, target or "all", f"seed{settings.seed}"
        folder = RunFolder(settings.out or Path("runs", *map(folder_name, parts)))
        check_outside(folder.path, dataset.root)
        settings = _settled(settings, dataset, folder)
        layers = {name: Plugin(f"layers.{name}", layer, Layer) for name, layer in settings.layers.items()}
        algorithm, data, adaptation = load_algorithm(settings.algorithm), settings.data, settings.adaptation
        weights = weights_file(settings.model.weights) if settings.model.starts_from_file else None
        taught = adaptation and adaptation.teacher
        teacher = Teacher(for_target(taught, target), dataset.classes) if taught else None
        earlier = provenance_of(weights, data) if weights else Provenance()
        earlier |= teacher.folder.provenance(data) if teacher else Provenance()

        split, broken = honest_split(dataset, data, earlier), dataset.broken
        if not earlier.complete and split.kind != "official" and (known := sorted(earlier.sites & {*split.train})):
            raise UserError(
                f"the earlier run did not record which images of {first_few(known)} it trained on, so validation could "
                "hold some. Give its dataset, as it was then, as --data.earlier, or name the validation images in "
                "a split column"
            )
        if adaptation:
            split, more = with_new_site(settings, dataset, split, target)
            broken = broken + more
        images = images_of(split, data)
        provenance = earlier | Provenance.of(split, images, has_teacher=teacher is not None)
        audit = ScoredSplit.of(split, provenance, images)
        audit.require_images()

        classes = [*layers.values(), *([algorithm] if algorithm.kind is not ERM else [])]
        inputs = {"data": dataset.fingerprint, "pictures": dataset.contents} | stylizer_inputs(data.augment)
        inputs |= {plugin.setting: plugin.identity() for plugin in classes}
        inputs |= {"weights": content_hashes([weights])[0]} if weights else {}
        inputs |= adaptation_inputs(split, teacher) if adaptation else {}
        inputs |= {"value_range": "measured"} if data.measured_range else {}
        inputs |= {"average": f"version {SWAD.version}"} if settings.average.kind == "swad" else {}
        return cls(settings, layers, algorithm, folder, teacher, dataset, audit, earlier, provenance, inputs, broken)

    @property
    def split(self) -> Split:
        return self.scored.split

    @property
    def code(self) -> dict[str, list[Path]]:
        return {plugin.setting: plugin.files for plugin in (*self.layers.values(), self.algorithm)}

    def check(self) -> None:
        """Refuse a folder that holds another run."""
        self.folder.check(self.settings, self.inputs, self.code)


def _settled(settings: TrainSettings, dataset: Dataset, folder: RunFolder) -> TrainSettings:
    """With what follows from the images and from the weights. A run that has begun keeps what it began with."""
    begun = folder.settings() if folder.record.exists() else None
    data, model = settings.data, settings.model
    if not begun:
        data = with_measured_range(dataset, data)
    elif not data.value_range:
        data = data.model_copy(update=dict.fromkeys(("value_range", "measured_range"), begun.data.measured_range))
    if not begun or begun.model.backbone != model.backbone:
        file = weights_file(model.weights) if model.starts_from_file else None
        exact = model.backbone if model.weights == "random" else exact_name(model.backbone, file)
        model = model.model_copy(update={"backbone": exact})
    return settings.model_copy(update={"data": data, "model": model})


def folder_name(text: str) -> str:
    """One path component, different for different texts."""
    return "".join(c if c.isalnum() or c in "-_+=,. " else quote(c, safe="") for c in text).replace("..", "%2E%2E")
