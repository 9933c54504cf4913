"""A linear head for a new site, from features alone: without the site's mean, and with a few of its labels."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn

from sagnet_rp.datasets.splits import first_best
from sagnet_rp.errors import UserError
from sagnet_rp.evaluation.predictions import summary_scores, tally
from sagnet_rp.files.formats import FORMAT, check_format
from sagnet_rp.files.tensors import load_tensors, save_tensors
from sagnet_rp.models.backbones import linear_from
from sagnet_rp.models.probe import Anchor, Examples, fit_probe

MOST_KEPT = 50_000  # rows of features, with their views
ROUNDS, FOLDS = 5, 5
FEWEST = 20  # images, to take a mean from
MIXED = 0.7
PENALTIES = (1.0, 10.0, 0.1)
UNCHANGED = (
    "The images seem to be of few classes, so the model is unchanged. A few labels would tell whether it could gain."
)
Fitter = Callable[[Examples], nn.Linear]


def shifted(examples: Examples, by: Tensor) -> Examples:
    """`by` is `(D,)`, or `(N, D)`."""
    views = None if examples.views is None else examples.views + by.expand_as(examples.features)[:, None]
    return replace(examples, features=examples.features + by, views=views)


def _means(values: Tensor, groups: Tensor, count: int) -> Tensor:
    return (
        values.new_zeros(count, values.shape[1]).index_add_(0, groups, values)
        / groups.bincount(minlength=count).clamp(min=1)[:, None]
    )


def centred(sources: Examples) -> tuple[Examples, Tensor]:
    """Without each source's offset, and the class means. An offset is the mean, over the classes that the source has,
    of how far they lie from those classes everywhere. So it does not depend on the source's mix of classes.
    """
    classes, domains = int(sources.labels.max()) + 1, int(sources.domains.max()) + 1
    cells, cell_of = (sources.domains * classes + sources.labels).unique(return_inverse=True)
    cell_means, domain, label = _means(sources.features, cell_of, len(cells)), cells // classes, cells % classes
    offsets = cell_means.new_zeros(domains, cell_means.shape[1])
    for _ in range(ROUNDS):
        class_means = _means(cell_means - offsets[domain], label, classes)
        offsets = _means(cell_means - class_means[label], domain, domains)
    return shifted(sources, -offsets[sources.domains]), class_means


@dataclass(frozen=True)
class Sources:
    """What a probe learnt from, which its run keeps so that adapting needs none of the sources' images."""

    examples: Examples
    anchor: Anchor | None
    penalty: float
    balanced: bool

    def save(self, path: Path) -> None:
        rows = len(self.examples.labels) * (1 if self.examples.views is None else 1 + self.examples.views.shape[1])
        order = torch.randperm(len(self.examples.labels), generator=torch.Generator().manual_seed(0))
        kept = self.examples[order[: len(order) * MOST_KEPT // rows].sort().values]
        parts = {"examples": vars(kept), "anchor": self.anchor and vars(self.anchor)}
        save_tensors({"format": FORMAT} | vars(self) | parts, path)

    @classmethod
    def read(cls, path: Path) -> Self:
        stored = load_tensors(path)
        check_format(stored["format"], path)
        anchor = stored["anchor"] and Anchor(**stored["anchor"])
        return cls(Examples(**stored["examples"]), anchor, stored["penalty"], stored["balanced"])


class Centring:
    """A probe on centred sources. A site's offset then folds into its bias."""

    def __init__(self, sources: Examples, fit: Fitter) -> None:
        self.sources, class_means = centred(sources)
        self.centre, self.head = class_means[sources.labels.unique()].mean(0), fit(self.sources)

    def offset_of(self, features: Tensor) -> Tensor:
        return features.mean(0) - self.centre

    @torch.no_grad()
    def is_mixed(self, features: Tensor) -> bool:
        """The mean of a single class is that class, and not the site. A mix of classes varies along the classifier's
        directions about as the sources do: in their logits, or in the share that those have of all their variance.
        """
        if len(features) < FEWEST:
            return False
        weight = self.head.weight - self.head.weight.mean(0)
        directions = torch.linalg.svd(weight, full_matrices=False).Vh[: len(weight) - 1]
        site, known = (
            torch.stack([(rows @ weight.T).var(0).sum(), (rows @ directions.T).var(0).sum() / rows.var(0).sum()])
            for rows in (features, self.sources.features)
        )
        return bool((site >= MIXED * known).any())


def fit_to_site(
    head: nn.Linear, sources: Sources, features: Tensor, labelled: Examples | None, metric: str
) -> tuple[nn.Linear, list[str]]:
    """A probe's new head for a site with these `features`, and in words what was done."""

    def fit(examples: Examples) -> nn.Linear:
        return fit_probe(examples, head.out_features, sources.penalty, sources.anchor, sources.balanced)

    centring = Centring(sources.examples, fit)
    offset, is_mixed = centring.offset_of(features), centring.is_mixed(features)
    if labelled is None:
        if is_mixed:
            return on_raw_features(centring.head, offset), ["The site's mean was removed from the features."]
        return head, [
            UNCHANGED if len(features) >= FEWEST else f"Under {FEWEST} images give no mean, so the model is unchanged."
        ]
    without_mean: dict[str, Fitter] = {
        "the site's mean removed, and a refit with the labels": lambda given: on_raw_features(
            fit(with_site(centring.sources, shifted(given, -offset))), offset
        ),
        "the site's mean removed": lambda _: on_raw_features(centring.head, offset),
    }
    with_mean: dict[str, Fitter] = {
        "a refit with the labels": lambda given: fit(with_site(sources.examples, given)),
        "no change": lambda _: head,
    }
    return choose_by_labels(without_mean | with_mean if is_mixed else with_mean | without_mean, labelled, metric)


def refit(head: nn.Linear, labelled: Examples, metric: str) -> tuple[nn.Linear, list[str]]:
    """For a run that kept no features: a probe on the labels alone, which is held near its head."""
    anchor = Anchor(head.weight.detach(), head.bias.detach())
    options: dict[str, Fitter] = {
        f"a refit with the penalty {penalty:g}": partial(
            fit_probe, classes=head.out_features, penalty=penalty, start=anchor, balance_classes=True
        )
        for penalty in PENALTIES
    }
    return choose_by_labels(options | {"no refit": lambda _: head}, labelled, metric)


def on_raw_features(head: nn.Linear, offset: Tensor) -> nn.Linear:
    return linear_from({"weight": head.weight.detach(), "bias": (head.bias - head.weight @ offset).detach()})


def with_site(sources: Examples, labelled: Examples) -> Examples:
    """The labels join as one more source. Each view becomes an example of its own."""
    old, new = sources.with_views(), labelled.with_views()
    domains = torch.cat([old.domains, torch.full_like(new.domains, int(old.domains.max()) + 1)])
    return Examples(torch.cat([old.features, new.features]), torch.cat([old.labels, new.labels]), domains)


@torch.no_grad()
def choose_by_labels(options: dict[str, Fitter], labelled: Examples, metric: str) -> tuple[nn.Linear, list[str]]:
    """Options are scored on labels that they were not given. The earliest within a standard error of the best wins."""
    if len(labelled.labels) < FOLDS:
        raise UserError(f"--labels: it takes {FOLDS} labelled images to tell whether a step helps")
    folds = labelled.labels.argsort(stable=True).argsort() % FOLDS  # dealt class by class
    scores = {}
    for name, fit in options.items():
        predicted = torch.empty_like(labelled.labels)
        for fold in folds.unique():
            head = fit(labelled[folds != fold])
            predicted[folds == fold] = head(labelled.features[folds == fold]).argmax(1)
        scores[name] = summary_scores({"": tally(predicted, labelled.labels, head.out_features)})[metric]
    top = max(scores.values())
    best = first_best(scores, math.sqrt(top * (1 - top) / len(folds)))
    tried = "; ".join(f"{name} {score:.0%}" for name, score in scores.items())
    return options[best](labelled), [f"The {len(folds)} labels chose {best}.", f"Their cross-validation gave: {tried}."]
