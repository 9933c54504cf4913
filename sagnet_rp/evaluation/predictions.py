"""The table of a model's answers, the one function that makes it, and its scores.

Scores follow from a `tally`, whose size grows only with the number of classes.
"""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from statistics import fmean

import torch
from torch import Tensor
from torch.nn.functional import linear

from sagnet_rp.datasets.dataset import Sample
from sagnet_rp.errors import UserError
from sagnet_rp.files.progress import track
from sagnet_rp.models.classifier import BATCH, Classifier, run_network
from sagnet_rp.settings.loading import Tree

ABOVE_CHANCE = 0.15  # of the way from chance to a perfect score


@dataclass(frozen=True)
class Predictions:
    """A row for each image. `table[rows]` takes a mask."""

    samples: Sequence[Sample]
    labels: Tensor
    """Class numbers, and -1 where an image has no label."""
    logits: Tensor
    features: Tensor
    """The head's input, `(N, D)`. D is 0 where they were not asked for."""

    def __getitem__(self, rows: Tensor | Sequence[bool]) -> "Predictions":
        mask = torch.as_tensor(rows, dtype=torch.bool)
        return Predictions(
            [*compress(self.samples, mask.tolist())], self.labels[mask], self.logits[mask], self.features[mask]
        )

    def by_domain(self) -> dict[str, "Predictions"]:
        domains = [sample.domain for sample in self.samples]
        return {name: self[[domain == name for domain in domains]] for name in dict.fromkeys(domains)}

    def tallies(self) -> dict[str, Tensor]:
        return {name: table.tally for name, table in self.by_domain().items()}

    @cached_property
    def predicted(self) -> Tensor:
        return self.logits.argmax(1)

    @cached_property
    def right(self) -> Tensor:
        return self.predicted == self.labels

    @cached_property
    def confusion(self) -> Tensor:
        """The rows are true classes."""
        classes = self.logits.shape[1]
        return (self.labels * classes + self.predicted).bincount(minlength=classes**2).view(classes, classes)

    @cached_property
    def tally(self) -> Tensor:
        return tally(self.predicted, self.labels, self.logits.shape[1])


@torch.no_grad()
def predictions_of(
    model: Classifier,
    samples: Sequence[Sample],
    description: str = "",
    features: bool = False,
    views: Iterable[Tensor] | None = None,
    precision: str | None = None,
) -> Predictions:
    """On the model's device, and by default in its precision. A frozen model's features come from the cache.

    `views` are these images, where the caller reads them itself. It may add to `samples` as it goes.
    """
    paths, found = [sample.path for sample in samples], None
    if views is None and model.encoder and paths:
        found = model.encoder(paths)
    else:
        views = model.preprocessing.views(paths, BATCH) if views is None else views
        views = (
            track(views, description, -(-len(paths) // model.preprocessing.at_once(BATCH))) if description else views
        )
        needed = features or model.precision != "float32"
        forward = model.with_features if needed else lambda images: (model(images), images.new_empty(len(images), 0))
        logits, taken = run_network(model, forward, model.preprocessing, views, precision or model.precision)
        found = taken if model.precision != "float32" and len(taken) else None
    if found is not None:  # a head that was fitted to half-precision features still works in float32
        logits, taken = linear(found, model.head.weight.cpu(), model.head.bias.cpu()), found
        if not logits.isfinite().all():
            raise UserError("the model's classifier gives outputs that are not finite")
    logits, taken = logits.view(len(samples), len(model.classes)), taken if features else taken[:, :0]
    return Predictions(samples, labels_of(samples, model.classes), logits, taken)


def labels_of(samples: Sequence[Sample], classes: Sequence[str]) -> Tensor:
    number_of = {name: number for number, name in enumerate(classes)} | {"": -1}
    return torch.tensor([number_of[sample.label] for sample in samples], dtype=torch.long)


def tally(predictions: Tensor, labels: Tensor, classes: int) -> Tensor:
    """`(3, classes)`: the images of each class that are right, that have it as label, and that are predicted as it."""
    return torch.stack(
        [part.bincount(minlength=classes) for part in (labels[predictions == labels], labels, predictions)]
    )


def class_accuracies(counts: Tensor) -> list[float | None]:
    """None for a class without images."""
    return [right / total if total else None for right, total, _ in counts.T.tolist()]


def domain_scores(counts: Tensor) -> dict[str, float]:
    """As in scikit-learn, balanced accuracy is over the classes present, and macro-F1 over those predicted too."""
    right, true, predicted = counts.double()
    return {
        "accuracy": float(right.sum() / true.sum()),
        "balanced_accuracy": float((right / true)[true > 0].mean()),
        "macro_f1": float((2 * right / (true + predicted))[true + predicted > 0].mean()),
    }


def summary_scores(tallies: Mapping[str, Tensor]) -> dict[str, float]:
    """Each score's mean over the domains, which count equally, and the worst domain's accuracy."""
    scores = [domain_scores(counts) for counts in tallies.values()]
    means = {name: fmean(score[name] for score in scores) for name in scores[0]}
    return means | {"worst_domain": min(score["accuracy"] for score in scores)}


def result_scores(val: Mapping[str, Tensor], target: Mapping[str, Tensor]) -> Tree:
    """The keys of `result.json` that follow from these tallies."""
    val_scores = summary_scores(val) if val else {}
    target_scores = {domain: domain_scores(counts) for domain, counts in target.items()}
    return {
        "val_accuracy": val_scores.get("accuracy"),
        "val_scores": val_scores,
        "source_accuracy": {domain: domain_scores(counts)["accuracy"] for domain, counts in val.items()},
        "target_accuracy": {domain: scores["accuracy"] for domain, scores in target_scores.items()},
        "target_images": {domain: int(counts[1].sum()) for domain, counts in target.items()},
        "target_scores": target_scores,
    }


def unseen_scores(target: Predictions, unseen: Container[Sample]) -> Tree:
    """On the images that adaptation did not see, for the domains that have some."""
    tables = target[[sample in unseen for sample in target.samples]].by_domain()
    return {
        "unseen_accuracy": {domain: float(table.right.double().mean()) for domain, table in tables.items()},
        "unseen_images": {domain: len(table.samples) for domain, table in tables.items()},
    }


def is_near_chance(balanced_accuracy: float, chance: float) -> bool:
    return balanced_accuracy < chance + ABOVE_CHANCE * (1 - chance)
