"""An algorithm on frozen features: the ordinary training module, whose images are rows of features."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from sagnet_rp.data.batches import AUGMENTATION, SAMPLING, Batch
from sagnet_rp.data.sampling import Sampler
from sagnet_rp.data.splits import members_of
from sagnet_rp.models.classifier import Classifier
from sagnet_rp.models.feature_head import FeatureHead
from sagnet_rp.models.probe import SCALE, Examples, Probe, Space
from sagnet_rp.sagnet.network import SagNet
from sagnet_rp.settings.train import TrainSettings
from sagnet_rp.training.callbacks.board import TrainingBoard
from sagnet_rp.training.callbacks.selection import Selection, make_average
from sagnet_rp.training.callbacks.watch import FiniteGuard, StepProgress
from sagnet_rp.training.feed import TrainingData
from sagnet_rp.training.plan import RunPlan
from sagnet_rp.training.trainer import fit, make_trainer


class FeatureBatches(Dataset[Batch]):
    """In place of `TrainingBatches`. It draws the same pictures, and of each one a view at random."""

    def __init__(self, examples: Examples, space: Space, settings: TrainSettings) -> None:
        data, self.seed, self.labels, self.domains = settings.data, settings.seed, examples.labels, examples.domains
        self.inputs = space(examples.with_views().features).unflatten(0, (len(self.labels), -1))
        self.rows = [np.flatnonzero(self.domains == source) for source in self.domains.unique()]
        self.share = data.share(len(self.rows))
        self.samplers = [
            Sampler(self.labels[rows].numpy(), data.balance_classes, self.seed, SAMPLING, source)
            for source, rows in enumerate(self.rows)
        ]

    def __getitem__(self, number: int) -> Batch:
        picks = [rows[sampler.draw(number, self.share)] for rows, sampler in zip(self.rows, self.samplers, strict=True)]
        rows = np.concatenate(picks)
        views = np.random.default_rng([self.seed, AUGMENTATION, number]).integers(self.inputs.shape[1], size=len(rows))
        return Batch(self.inputs[rows, views][..., None, None], self.labels[rows], self.domains[rows], number)

    def finish(self, raw: Batch, device: torch.device) -> Batch:
        return Batch(raw.images.to(device), raw.labels.to(device), raw.domains.to(device), raw.number)

    def loader(self, numbers: Iterable[int], device: torch.device, length: int = 0) -> DataLoader[Batch]:
        return DataLoader(self, None, sampler=numbers)


class _Lookup(dict[str, Tensor]):
    """In place of `Preprocessing`, for validation: a picture's view is its row."""

    def views(self, paths: Sequence[str]) -> list[Tensor]:
        return [torch.stack([self[path] for path in paths])]

    def to_input(self, views: Tensor) -> Tensor:
        return views


def train_on_features(
    plan: RunPlan, examples: Examples, val: Examples, probe: Probe, penalty: float
) -> tuple[nn.Linear, int]:
    """The chosen classifier, on the raw features, and its step. It starts as the probe's, whose penalty stays on."""
    settings, space, split = plan.settings, probe.space, plan.split
    head = FeatureHead(*probe.solve(penalty))
    network, anchor = SagNet(head, sr=False, style_head=False), space.weight.to(plan.device)
    network.penalties["hold"] = lambda: penalty * ((head.product()[0] - anchor) / SCALE).square().sum()
    module = plan.module_around(network)

    batches: Any = FeatureBatches(examples, space, settings)
    lookup: Any = _Lookup(zip((sample.path for sample in members_of(split.val)), space(val.features), strict=True))
    average = make_average(head, settings, batches)
    selection = Selection(Classifier("probe", head, plan.dataset.classes, lookup), split.val, settings, average)
    board = TrainingBoard(list(split.train), None, settings.trainer.log_every)
    callbacks = [FiniteGuard(), StepProgress(f"Training {settings.method}"), board, average, selection]
    trainer = make_trainer(settings.trainer, plan.device, "float32", plan.folder.path, [*filter(None, callbacks)])
    fit(trainer, module, TrainingData(batches))
    head.cpu().requires_grad_(False).load_state_dict(selection.best["weights"])
    return space.folded(*head.product()), selection.best["step"]
