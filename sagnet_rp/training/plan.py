"""From settings to the parts of a run: its files, its classes and its model."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self
from urllib.parse import quote

import torch

from sagnet_rp.algorithms.erm import ERM
from sagnet_rp.algorithms.loading import load_algorithm
from sagnet_rp.data.contents import content_hashes
from sagnet_rp.data.dataset import Dataset
from sagnet_rp.data.sides import write_sides
from sagnet_rp.data.sources import open_dataset
from sagnet_rp.data.splits import Split, choose_domains, make_split
from sagnet_rp.errors import UserError
from sagnet_rp.hardware import pick_device
from sagnet_rp.layers.base import Layer
from sagnet_rp.layers.placement import LayerSpec, PlacedLayers
from sagnet_rp.layers.plugin import Plugin
from sagnet_rp.models.backbones import check_backbone, classifier_of
from sagnet_rp.models.classifier import Classifier
from sagnet_rp.models.locations import weights_file
from sagnet_rp.sagnet.network import SagNet
from sagnet_rp.settings.train import TrainSettings
from sagnet_rp.training.adaptation.pictures import NewPictures, scored_targets
from sagnet_rp.training.assembly import assemble
from sagnet_rp.training.continuing import sides_to_keep
from sagnet_rp.training.module import TrainingModule
from sagnet_rp.training.probe_limits import check_probe
from sagnet_rp.training.run_folder import RunFolder
from sagnet_rp.training.stylized import stylizer_inputs


@dataclass(frozen=True)
class RunPlan:
    """Everything about a run that can be checked before any long work."""

    settings: TrainSettings
    layers: dict[str, Plugin]
    algorithm: Plugin
    dataset: Dataset
    split: Split
    inputs: dict[str, str]
    folder: RunFolder
    new_pictures: NewPictures | None = None

    @classmethod
    def make(cls, settings: TrainSettings, dataset: Dataset | None = None) -> Self:
        """Leaves the device alone, since a cluster's login node plans for cards that it lacks."""
        check_backbone(settings.model.backbone)
        check_probe(settings)
        layers = {name: Plugin(f"layers.{name}", layer, Layer) for name, layer in settings.layers.items()}
        algorithm = load_algorithm(settings.algorithm)
        dataset = dataset or open_dataset(settings.data)
        targets = "+".join(choose_domains(dataset, settings.data)[1] or settings.data.target) or "all"
        out = settings.out or Path("runs", folder_name(settings.method), folder_name(targets), f"seed{settings.seed}")
        folder = RunFolder(out)
        split = make_split(dataset, settings.data, sides_to_keep(settings, dataset, folder))

        classes = [*layers.values(), *([algorithm] if algorithm.kind is not ERM else [])]
        inputs = {"data": dataset.fingerprint, "pictures": dataset.contents}
        inputs |= {plugin.setting: plugin.identity() for plugin in classes} | stylizer_inputs(settings.data.augment)
        if weights := weights_file(settings.model.weights):
            (inputs["weights"],) = content_hashes([weights])
        new = NewPictures.find(settings, dataset, split) if settings.adaptation else None
        if new:
            inputs |= new.inputs()
            split = replace(split, target=scored_targets(split.target, new.record()))
        return cls(settings, layers, algorithm, dataset, split, inputs, folder, new)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Hold the run's folder, and record what it trains on."""
        with self.folder.writing(self.settings, self.inputs):
            write_sides(self.folder.path, self.dataset, self.split)
            yield

    @cached_property
    def device(self) -> torch.device:
        device = pick_device(self.settings.trainer.device)
        if device.type == "cuda" and self.settings.trainer.devices > torch.cuda.device_count():
            raise UserError(f"trainer.devices: this machine has {torch.cuda.device_count()} CUDA devices")
        return device

    def build(self) -> tuple[TrainingModule, Classifier]:
        """The module that trains, and the plain model that shares its weights. Seeds torch's generator."""
        torch.manual_seed(self.settings.seed)
        network, model = assemble(self.settings, self.dataset, self.split, new=not self.folder.last.exists())
        return self.module_around(network), model

    def module_around(self, network: SagNet) -> TrainingModule:
        """The run's layers and algorithm, on this network."""
        backbone, sources = network.backbone, len(self.split.train)
        start = copy.deepcopy(backbone) if self.algorithm.takes("backbone") else None
        specs = [
            LayerSpec(name, place, plugin.build)
            for name, plugin in self.layers.items()
            for place in self.settings.layers[name].strides
        ]
        layers = PlacedLayers(backbone, specs)
        classes, channels = classifier_of(backbone).weight.shape[:2]
        algorithm = self.algorithm.build(channels=channels, classes=classes, sources=sources, backbone=start)
        return TrainingModule(network, self.settings, layers, algorithm, sources)


def folder_name(text: str) -> str:
    """One path component, different for different texts."""
    return "".join(c if c.isalnum() or c in "-_+=,. " else quote(c, safe="") for c in text).replace("..", "%2E%2E")
