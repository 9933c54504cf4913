"""The new site's pictures as guests in a batch: they pass through the network with the sources' and add two losses."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot
from torch.utils.data import DataLoader

from sagnet_rp.data.batches import RawBatch, TrainingBatches
from sagnet_rp.data.dataset import Dataset, Sample
from sagnet_rp.data.splits import Split
from sagnet_rp.settings.adaptation import AdaptationSettings
from sagnet_rp.training.adaptation.pictures import NewPictures
from sagnet_rp.training.scoring import labels_of

SEED_OFFSET = 2**40  # so that no run's sources draw the same numbers


class Guests(NamedTuple):
    images: Tensor
    targets: Tensor | None
    """Probabilities `(B, classes)`, all 0 for a picture without a label; None if no picture has one."""
    labelled: int
    """How many have a label, given or the teacher's."""


class GuestBatches:
    """Sampled, cached and augmented as the sources are. To that end each picture's number stands in for its label."""

    def __init__(self, new: NewPictures, sources: TrainingBatches, dataset: Dataset, device: torch.device) -> None:
        labelled, unlabelled, classes = [*new.labelled.values()], [*new.unlabelled.values()], len(dataset.classes)
        numbered = [
            Sample(sample.path, "labelled" if sample.label else "unlabelled", f"{number:012}", sample.key)
            for number, sample in enumerate(labelled + unlabelled)
        ]
        files = Dataset(dataset.root, numbered)
        count = max(2, new.settings.per_batch or sources.settings.per_domain)  # batch norm needs two
        changes = {"per_domain": count, "single_source_factor": 1, "balance_classes": False}
        self.batches = TrainingBatches(
            files,
            Split(files.by_domain, {}, {}, "guests"),
            sources.settings.model_copy(update=changes),
            sources.preprocessing,
            sources.seed + SEED_OFFSET,
            sources.stylize,
        )
        taught = new.teacher.probabilities(unlabelled, device) if new.teacher else torch.zeros(len(unlabelled), classes)
        self.targets = torch.cat([one_hot(labels_of(labelled, dataset.classes), classes), taught])
        self.labelled = count * (bool(labelled) + bool(new.teacher))

    def loader(self, numbers: Iterable[int], device: torch.device, length: int) -> DataLoader[RawBatch]:
        self.targets = self.targets.to(device)
        return self.batches.loader(numbers, device, length)

    def finish(self, raw: RawBatch, device: torch.device) -> Guests:
        batch = self.batches.finish(raw, device)
        return Guests(batch.images, self.targets[batch.labels] if self.labelled else None, self.labelled)


def guest_losses(
    guests: Guests, logits: Tensor, maps: Tensor, plain_head: nn.Module | None, settings: AdaptationSettings
) -> dict[str, Tensor]:
    """`logits` and the extractor's `maps` are the guests'. `plain_head` is the content head, where SR precedes it."""
    losses = {}
    if guests.targets is not None:
        total = cross_entropy(logits, guests.targets.to(logits.dtype), reduction="sum")
        losses["adaptation/labels"] = settings.label_weight * total / guests.labelled
    if plain_head and settings.consistency:
        gap = logits.softmax(1) - plain_head(maps).softmax(1, dtype=logits.dtype)
        losses["adaptation/consistency"] = settings.consistency * gap.square().sum(1).mean()
    return losses
