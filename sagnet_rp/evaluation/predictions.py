"""The table of a model's answers, and the one function that makes it."""

from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, islice

import numpy as np
import torch
from torch import Tensor

from sagnet_rp.datasets.dataset import Sample
from sagnet_rp.datasets.identity import contents_of
from sagnet_rp.errors import UserError
from sagnet_rp.evaluation.calibration import Calibration, Unfamiliar, confidence_of, fit_calibration
from sagnet_rp.evaluation.metrics import calibration_error, domain_scores, mean_auc, summary_scores, tally
from sagnet_rp.files.progress import track
from sagnet_rp.files.threads import attempt_each
from sagnet_rp.loading.preprocessing import structure
from sagnet_rp.models.classifier import BATCH, Classifier, run_network
from sagnet_rp.settings.loading import Tree

LOOKED_AT = 32  # validation images, to tell whether flat or grainy ones are ordinary in this data


@dataclass(frozen=True)
class Predictions:
    """A row for each image. `table[mask]` selects rows."""

    samples: Sequence[Sample]
    labels: Tensor
    """Class numbers, and -1 where an image has no label."""
    logits: Tensor
    each_view: Tensor
    """The head's input for each view, `(N, V, D)`. D is 0 where features were not asked for."""

    def __getitem__(self, rows: Tensor | np.ndarray | Sequence[bool]) -> "Predictions":
        mask = torch.as_tensor(rows, dtype=torch.bool)
        samples = [*compress(self.samples, mask.tolist())]
        return Predictions(samples, self.labels[mask], self.logits[mask], self.each_view[mask])

    def rows_by_content(self) -> dict[str, int]:
        contents = contents_of([sample.path for sample in self.samples])
        return {content: row for row, content in enumerate(contents)}

    def by_domain(self) -> dict[str, "Predictions"]:
        domains = [sample.domain for sample in self.samples]
        return {name: self[[domain == name for domain in domains]] for name in dict.fromkeys(domains)}

    def tallies(self) -> dict[str, Tensor]:
        return {name: table.tally for name, table in self.by_domain().items()}

    def scores(self, temperature: float = 1.0) -> dict[str, float]:
        """Return every score of these rows. The calibration error is that of the confidence at this temperature."""
        scores = domain_scores(self.tally)
        scores["calibration_error"] = calibration_error(confidence_of(self.logits, temperature), self.right)
        if (area := mean_auc(self.logits, self.labels)) is not None:
            scores["auc"] = area
        return scores

    @cached_property
    def features(self) -> Tensor:
        """The mean over the views, `(N, D)`."""
        return self.each_view.mean(1)

    @cached_property
    def predicted(self) -> Tensor:
        return self.logits.argmax(1)

    @cached_property
    def right(self) -> Tensor:
        return self.predicted == self.labels

    @cached_property
    def confusion(self) -> Tensor:
        """The counts, with a row for each true class."""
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
    batches: Iterable[Tensor] | None = None,
    precision: str | None = None,
) -> Predictions:
    """Return a model's answers, by default in its own precision. A frozen model's features come from the cache.

    `batches` are these images' pixels, where the caller reads them itself. It may add to `samples` as it goes.
    """
    paths = [sample.path for sample in samples]
    views = model.preprocessing.view_count
    classes = len(model.classes)
    # A head that was fitted to half-precision features still works in float32.
    applies_head = bool(model.encoder) or (model.precision != "float32" and model.has_linear_head)
    if batches is None and model.encoder and paths:
        logits = None
        each_view = model.encoder.of_each_view(paths)
    else:
        batches = model.preprocessing.batches(paths, BATCH) if batches is None else batches
        if description:
            batches = track(batches, description, -(-len(paths) // model.preprocessing.at_once(BATCH)))
        forward = model.of_each_view if features or applies_head else model.logits_of_each_view
        logits, each_view = run_network(model, forward, model.preprocessing, batches, precision or model.precision)
        logits = logits.view(len(samples), views, classes).mean(1)
        each_view = each_view.view(len(samples), views, each_view.shape[1])
    if logits is None or (applies_head and len(samples)):
        logits = model.get_head()(each_view.mean(1))
        if not logits.isfinite().all():
            raise UserError("the model's classifier gives outputs that are not finite")
    kept = each_view if features else each_view.new_empty(len(samples), views, 0)
    return Predictions(samples, labels_of(samples, model.classes), logits, kept)


@dataclass(frozen=True)
class Inspection:
    """A model's answers for files that nobody has checked."""

    table: Predictions
    """Of the files that could be read."""
    structures: Tensor
    """Each one's contrast and coherence, `(N, 2)`."""
    errors: list[str]
    """A line for each other file."""

    def unfamiliar(self, calibration: Calibration | None) -> list[Unfamiliar | None]:
        """Return whether each image is blank or noise. Without a calibration that is not known."""
        return calibration.unfamiliar(self.structures) if calibration else [None] * len(self.structures)


def inspect_images(model: Classifier, samples: Sequence[Sample], description: str = "") -> Inspection:
    """Return the answers and features for the files that can be read, and the errors of the others."""
    preprocessing = model.preprocessing
    paths = [sample.path for sample in samples]
    if model.encoder and paths:
        structures = model.encoder.look(paths)[1]
        is_unread = structures[:, 0].isnan()
        errors = attempt_each(preprocessing.pixels, [*compress(paths, is_unread.tolist())])
        table = predictions_of(model, [*compress(samples, (~is_unread).tolist())], features=True)
        return Inspection(table, structures[~is_unread], [*map(str, errors)])

    readable: list[Sample] = []
    unread: list[str] = []
    all_structures = [torch.empty(0, 2)]

    def batches() -> Iterator[Tensor]:
        results = attempt_each(preprocessing.pixels, paths)
        read = zip(samples, track(results, description, len(paths)) if description else results, strict=True)
        while batch := list(islice(read, preprocessing.at_once(BATCH))):
            unread.extend(str(pixels) for _, pixels in batch if isinstance(pixels, UserError))
            if good := [(sample, pixels) for sample, pixels in batch if not isinstance(pixels, UserError)]:
                readable.extend(sample for sample, _ in good)
                stacked = torch.stack([pixels for _, pixels in good])
                all_structures.append(structure(stacked))
                yield stacked

    table = predictions_of(model, readable, features=True, batches=batches())
    return Inspection(table, torch.cat(all_structures), unread)


def labels_of(samples: Sequence[Sample], classes: Sequence[str]) -> Tensor:
    number_of = {name: number for number, name in enumerate(classes)} | {"": -1}
    return torch.tensor([number_of[sample.label] for sample in samples], dtype=torch.long)


def domains_of(samples: Sequence[Sample]) -> Tensor:
    """Return a number for each sample's domain, in the order of first appearance."""
    numbers: dict[str, int] = {}
    return torch.tensor([numbers.setdefault(sample.domain, len(numbers)) for sample in samples], dtype=torch.long)


def calibrate(model: Classifier, val: Predictions) -> Calibration:
    """Return the calibration that follows from a model's answers for its validation images."""
    spread = [sample.path for sample in val.samples[:: -(-len(val.samples) // LOOKED_AT)]]
    structures = torch.cat([structure(pixels) for pixels in model.preprocessing.batches(spread)])
    return fit_calibration(val.logits, val.labels, structures)


def result_scores(val: Predictions | None, target: Predictions, calibration: Calibration | None = None) -> Tree:
    """Return the keys of `result.json` that follow from the answers for the validation and the target images."""
    val_tallies = val.tallies() if val else {}
    targets = target.by_domain()
    val_scores = summary_scores(val_tallies) if val_tallies else {}
    temperature = calibration.temperature if calibration else 1.0
    target_scores = {domain: table.scores(temperature) for domain, table in targets.items()}
    return {
        "val_accuracy": val_scores.get("accuracy"),
        "val_scores": val_scores,
        "source_accuracy": {domain: domain_scores(counts)["accuracy"] for domain, counts in val_tallies.items()},
        "target_accuracy": {domain: scores["accuracy"] for domain, scores in target_scores.items()},
        "target_images": {domain: len(table.samples) for domain, table in targets.items()},
        "target_scores": target_scores,
    }


def unseen_scores(target: Predictions, unseen: Container[Sample]) -> Tree:
    """Return the accuracy on the images that adaptation did not see, for the domains that have some."""
    tables = target[[sample in unseen for sample in target.samples]].by_domain()
    return {
        "unseen_accuracy": {domain: float(table.right.double().mean()) for domain, table in tables.items()},
        "unseen_images": {domain: len(table.samples) for domain, table in tables.items()},
    }
