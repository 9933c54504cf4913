"""Training with images from a new site: which images, their teacher, their batches and their two losses."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot
from torch.utils.data import DataLoader

from sagnet_rp.datasets.dataset import Dataset, Sample
from sagnet_rp.datasets.identity import HASH, settle_broken
from sagnet_rp.datasets.labels import images_in, read_labels
from sagnet_rp.datasets.splits import Split, members_of
from sagnet_rp.errors import UserError, about, first_few
from sagnet_rp.evaluation.calibration import read_calibration
from sagnet_rp.evaluation.predictions import labels_of, predictions_of
from sagnet_rp.files.cache import content_hashes, short_hash
from sagnet_rp.loading.batches import RawBatch, TrainingBatches
from sagnet_rp.runs.result import read_result
from sagnet_rp.runs.run import RunFolder
from sagnet_rp.settings.data import check_batch
from sagnet_rp.settings.train import AdaptationSettings, TrainSettings

SEED_OFFSET = 2**40  # so that no run's sources draw the same numbers


class Teacher:
    """A finished run that labels images for another."""

    def __init__(self, run: Path, classes: Sequence[str]) -> None:
        self.folder = RunFolder(run)
        self.classes = classes
        with about("adaptation.teacher"):
            (self.digest,) = content_hashes([self.folder.require_model()])
            self.result = read_result(self.folder.result)
            if unknown := [name for name in classes if name not in self.result.classes]:
                raise UserError(f"{run} does not know the classes {first_few(unknown)}")

    def record(self) -> dict[str, Any]:
        settings = self.result.settings
        return {"method": self.result.method, **{name: settings[f"model.{name}"] for name in ("backbone", "weights")}}

    def probabilities(self, samples: Sequence[Sample], device: torch.device) -> Tensor:
        """Return calibrated probabilities of the student's classes, for the images without augmentation."""
        model = self.folder.model(device)
        calibration = read_calibration(self.folder.path)
        logits = predictions_of(model, samples, "Scoring with the teacher").logits
        columns = [model.classes.index(name) for name in self.classes]
        return (logits[:, columns] / (calibration.temperature if calibration else 1)).softmax(1)


def with_new_site(run: TrainSettings, dataset: Dataset, split: Split, target: str) -> tuple[Split, list[str]]:
    """Return the split with its `labelled` and `unlabelled` images, and the broken files among those.

    They are told apart, and ordered, by their bytes, since a path may spell a label.
    """
    settings = run.adaptation
    assert settings
    if (settings.target_share or settings.shots) and not split.target:
        raise UserError("adaptation.target_share and adaptation.shots need a data.target with labels")
    given = [sample for path in settings.unlabelled for sample in _unlabelled_in(for_target(path, target))]
    with about("adaptation.labelled"):
        given += read_labels(for_target(settings.labelled, target), dataset.classes) if settings.labelled else []
    read = settle_broken(Dataset(dataset.root, given), run.data) if given else Dataset(dataset.root, [])

    labelled = _by_hash([*(sample for sample in read.samples if sample.label), *_shots(split, settings.shots)])
    blank = members_of(dataset.unlabelled) if settings.blank_labels else []
    shared = _share(split, settings.target_share)
    found = _by_hash([*(sample for sample in read.samples if not sample.label), *blank, *shared])
    unlabelled = [sample._replace(label="") for key, sample in found.items() if key not in labelled]
    if not unlabelled and (settings.teacher or not labelled):
        raise UserError(
            "adaptation has no unlabelled images: give --adaptation.unlabelled FOLDER, a CSV with blank labels, "
            "or for a benchmark --adaptation.target_share 0.5"
        )
    streams = bool(labelled) + bool(unlabelled)
    sources = len(split.train)
    images = sources * run.data.share(sources) + streams * (settings.per_batch or run.data.per_domain)
    check_batch(images, run.data.size, "lower adaptation.per_batch, data.per_domain or data.size")
    return replace(split, labelled=[*labelled.values()], unlabelled=unlabelled), read.broken


def adaptation_inputs(split: Split, teacher: Teacher | None) -> dict[str, str]:
    labels = [(key, sample.label) for key, sample in _by_hash(split.labelled).items()]
    inputs = {"adaptation.pictures": short_hash([[*_by_hash(split.unlabelled)], labels])}
    return inputs | ({"adaptation.teacher": teacher.digest} if teacher else {})


def adaptation_record(split: Split, teacher: Teacher | None) -> dict[str, Any]:
    """Return a result's `adaptation`. It is `inherited` where only the starting weights have seen a new site."""
    if teacher:
        kind = "teacher"
    elif split.labelled:
        kind = "semi_supervised"
    else:
        kind = "unsupervised" if split.unlabelled else "inherited"
    return {
        "kind": kind,
        "pictures": len(split.unlabelled),
        "labelled": [key[:HASH] for key in _by_hash(split.labelled)],
        "teacher": teacher and teacher.record(),
    }


def for_target(path: str, target: str) -> Path:
    return Path(path.replace("{target}", target)).expanduser()


def _unlabelled_in(place: Path) -> list[Sample]:
    with about("adaptation.unlabelled"):
        return [sample._replace(domain="unlabelled") for sample in images_in([place])]


def _by_hash(samples: Sequence[Sample]) -> dict[str, Sample]:
    keys = content_hashes([sample.path for sample in samples])
    # A file that cannot be opened has no hash. It is kept, so that the reader names it.
    return dict(sorted((key or sample.path, sample) for key, sample in zip(keys, samples, strict=True)))


def _share(split: Split, share: float) -> list[Sample]:
    chosen: list[Sample] = []
    for samples in split.target.values() if share else ():
        shuffled = [*_by_hash(samples).values()]
        chosen += shuffled[: max(1, round(share * len(shuffled)))]
    return chosen


def _shots(split: Split, shots: int) -> list[Sample]:
    by_class = defaultdict(list)
    for sample in _by_hash(members_of(split.target)).values() if shots else ():
        by_class[sample.domain, sample.label].append(sample)
    return [sample for members in by_class.values() for sample in members[:shots]]


class UnlabelledBatch(NamedTuple):
    """The new site's images in a step. A few may have labels."""

    images: Tensor
    targets: Tensor | None
    """Probabilities `(B, classes)`, all 0 for an image without a label; None if no image has one."""
    labelled: int
    """How many have a label, given or the teacher's."""
    labels: Tensor | None = None
    """The given labels, which belong to the first images."""

    def without_given_labels(self) -> "UnlabelledBatch":
        """Return the batch with the teacher's labels alone."""
        if self.labels is None or self.targets is None:
            return self
        given = len(self.labels)
        targets = torch.cat([0 * self.targets[:given], self.targets[given:]])
        return UnlabelledBatch(self.images, targets if self.labelled > given else None, self.labelled - given)


class UnlabelledBatches:
    """Sampled, cached and augmented as the sources are. To that end each image's number stands in for its label."""

    def __init__(
        self,
        split: Split,
        sources: TrainingBatches,
        per_batch: int | None,
        teacher: Teacher | None,
        device: torch.device,
    ) -> None:
        numbered = [
            Sample(sample.path, "labelled" if sample.label else "unlabelled", f"{number:012}", sample.key)
            for number, sample in enumerate(split.labelled + split.unlabelled)
        ]
        files = Dataset(Path(), numbered)
        classes = len(split.classes)
        count = max(2, per_batch or sources.settings.per_domain)  # batch norm needs two
        changes = {"per_domain": count, "single_source_factor": 1, "balance_classes": False}
        self.batches = TrainingBatches(
            Split(files.by_domain, {}, {}, "", files.classes, files.by_domain),
            sources.settings.model_copy(update=changes),
            sources.preprocessing,
            sources.seed + SEED_OFFSET,
            sources.stylize,
        )
        taught = (
            teacher.probabilities(split.unlabelled, device) if teacher else torch.zeros(len(split.unlabelled), classes)
        )
        self.targets = torch.cat([one_hot(labels_of(split.labelled, split.classes), classes), taught])
        self.given = count if split.labelled else 0
        self.labelled = self.given + (count if teacher else 0)

    def loader(self, numbers: Iterable[int], device: torch.device, length: int) -> DataLoader[RawBatch]:
        self.targets = self.targets.to(device)
        return self.batches.loader(numbers, device, length)

    def finish(self, raw: RawBatch, device: torch.device) -> UnlabelledBatch:
        batch = self.batches.finish(raw, device)
        if not self.labelled:
            return UnlabelledBatch(batch.images, None, 0)
        targets = self.targets[batch.labels]
        labels = targets[: self.given].argmax(1) if self.given else None
        return UnlabelledBatch(batch.images, targets, self.labelled, labels)


def adaptation_losses(
    new: UnlabelledBatch, logits: Tensor, maps: Tensor, plain_head: nn.Module | None, settings: AdaptationSettings
) -> dict[str, Tensor]:
    """Return the losses on a new site's `logits` and `maps`. `plain_head` is the content head, if SR is on."""
    losses = {}
    if new.targets is not None:
        total = cross_entropy(logits, new.targets.to(logits.dtype), reduction="sum")
        losses["adaptation/labels"] = settings.label_weight * total / new.labelled
    if plain_head and settings.consistency:
        gap = logits.softmax(1) - plain_head(maps).softmax(1, dtype=logits.dtype)
        losses["adaptation/consistency"] = settings.consistency * gap.square().sum(1).mean()
    return losses
