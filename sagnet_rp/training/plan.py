"""From settings to the parts of a run: its files, its model and its Trainer."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.loggers import TensorBoardLogger
from pytorch_lightning.plugins.environments import LightningEnvironment

from sagnet_rp.data.dataset import Dataset
from sagnet_rp.data.download import file_sha256
from sagnet_rp.data.preprocessing import Preprocessing
from sagnet_rp.data.sources import open_dataset
from sagnet_rp.data.splits import Split, make_split
from sagnet_rp.errors import UserError
from sagnet_rp.hardware import pick_device
from sagnet_rp.layers.loading import LayerClass
from sagnet_rp.layers.placement import LayerSpec, PlacedLayers
from sagnet_rp.models.backbones import check_backbone, start_backbone
from sagnet_rp.models.classifier import Classifier
from sagnet_rp.sagnet.network import SagNet
from sagnet_rp.settings.train import TrainerSettings, TrainSettings
from sagnet_rp.training.module import TrainingModule
from sagnet_rp.training.run_folder import RunFolder
from sagnet_rp.training.trainer import LIGHTNING_PRECISION, AtomicCheckpointIO


@dataclass(frozen=True)
class RunPlan:
    """Everything about a run that can be checked before any long work."""

    settings: TrainSettings
    device: torch.device
    layers: dict[str, LayerClass]
    dataset: Dataset
    split: Split
    inputs: dict[str, str]
    folder: RunFolder

    @classmethod
    def make(cls, settings: TrainSettings, dataset: Dataset | None = None) -> Self:
        check_backbone(settings.model.backbone)
        device = pick_device(settings.trainer.device)
        if device.type == "cuda" and settings.trainer.devices > torch.cuda.device_count():
            raise UserError(f"trainer.devices: this machine has {torch.cuda.device_count()} CUDA devices")
        layers = {name: LayerClass(name, layer) for name, layer in settings.layers.items()}
        dataset = dataset or open_dataset(settings.data)
        split = make_split(dataset, settings.data)
        inputs = {"data": dataset.fingerprint} | {f"layers.{name}": kind.source_hash() for name, kind in layers.items()}
        weights = Path(settings.model.weights).expanduser()
        if settings.model.weights not in ("pretrained", "random") and weights.is_file():
            inputs["weights"] = file_sha256(weights)
        targets = "+".join(split.target) or "all"
        out = settings.out or Path("runs", folder_name(settings.method), folder_name(targets), f"seed{settings.seed}")
        return cls(settings, device, layers, dataset, split, inputs, RunFolder(out))

    def build(self) -> tuple[TrainingModule, Classifier]:
        """The module that trains, and the plain model that shares its weights. Seeds torch's generator."""
        settings, data = self.settings, self.settings.data
        torch.manual_seed(settings.seed)
        start = start_backbone(settings.model, len(self.dataset.classes), data.size)
        network = SagNet.from_settings(start.backbone, settings.model, data.size, settings.seed)
        specs = [
            LayerSpec(name, place, kind.build)
            for name, kind in self.layers.items()
            for place in settings.layers[name].strides
        ]
        config = start.backbone.pretrained_cfg
        preprocessing = Preprocessing(data.size, data.eval_crop, tuple(config["mean"]), tuple(config["std"]))
        model = Classifier(
            settings.model.backbone, start.backbone, self.dataset.classes, preprocessing, start.imagenet_head
        )
        return TrainingModule(network, settings, PlacedLayers(start.backbone, specs)), model


def folder_name(text: str) -> str:
    """One path component, different for different texts."""
    return "".join(c if c.isalnum() or c in "-_+=,. " else quote(c, safe="") for c in text).replace("..", "%2E%2E")


def make_trainer(
    settings: TrainerSettings, device: torch.device, precision: str, out: Path | None, callbacks: list[Callback]
) -> Trainer:
    """Logs to TensorBoard under `out`, if given. Validation and checkpoints are left to the callbacks."""
    alone = settings.devices * settings.nodes == 1
    plugins: list[Any] = [AtomicCheckpointIO()]
    if alone:  # so that a job inside a SLURM allocation is not taken for one of its ranks
        plugins.append(LightningEnvironment())
    return Trainer(
        accelerator=device.type,
        devices=[device.index] if alone and device.index is not None else settings.devices,
        num_nodes=settings.nodes,
        strategy="auto" if alone else "ddp",
        precision=LIGHTNING_PRECISION[precision],
        max_steps=settings.max_steps,
        accumulate_grad_batches=settings.accumulate,
        log_every_n_steps=settings.log_every,
        logger=TensorBoardLogger(out, "tensorboard", "", default_hp_metric=False) if out else False,
        callbacks=callbacks,
        plugins=plugins,
        benchmark=device.type == "cuda",
        use_distributed_sampler=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
