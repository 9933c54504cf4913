"""Labels that are likely wrong, ranked by classifiers that were fitted without them.

A model agrees with the wrong labels that it has learnt. So linear discriminants are fitted on the other folds of its
features. Fine-tuned features may have learnt those labels too, so the pretrained backbone's have a say as well.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import torch
from torch import Tensor

from sagnet_rp.datasets.copies import copy_sets
from sagnet_rp.datasets.dataset import Sample
from sagnet_rp.datasets.identity import identify
from sagnet_rp.errors import UserError
from sagnet_rp.evaluation.predictions import Predictions, predictions_of
from sagnet_rp.hardware import pick_precision
from sagnet_rp.models.classifier import Classifier
from sagnet_rp.models.features import freeze
from sagnet_rp.models.statistics import SPREAD, fit_discriminant
from sagnet_rp.settings.train import TrainSettings
from sagnet_rp.training.pipeline import start_model

FOLDS, LISTED = 5, 100
MOST_FINE_TUNED = 1500
"""Of a fine-tuned model's training images, this many are checked unless all are asked for."""


@dataclass(frozen=True)
class Suspect:
    path: str
    file: str
    """Its name within the dataset."""
    domain: str
    label: str
    suggested: str
    margin: float
    """The suggested class's lead over the label, in logits."""


def suspects_among(
    model: Classifier, settings: TrainSettings, unlearnt: Sequence[Predictions], learnt: Sequence[Sample]
) -> list[Suspect]:
    """Return the likeliest wrong labels among images that the model did not learn from, and some that it did."""
    tables = [*unlearnt, predictions_of(model, learnt, "Checking the labels", features=True)]
    tables = [table[table.labels >= 0] for table in tables if table.samples]
    samples = [sample for table in tables for sample in table.samples]
    if len({sample.label for sample in samples}) < 2:
        return []
    identities = identify(samples, settings.data)
    groups = copy_sets([identities[sample] for sample in samples], [sample.group for sample in samples])
    labels = torch.cat([table.labels for table in tables])
    groups_of = torch.tensor(groups)
    logits = torch.cat([table.logits for table in tables])
    features = torch.cat([table.features for table in tables])

    votes = torch.full((3, *logits.shape), torch.nan)
    votes[0] = out_of_fold(features, labels, groups_of, len(model.classes))
    first_learnt = len(samples) - len(learnt)
    votes[1, :first_learnt] = (logits * SPREAD / logits.std(1).mean().clamp_min(1e-12))[:first_learnt]
    if learnt and not settings.model.is_frozen and settings.model.weights == "pretrained":
        with suppress(UserError), torch.random.fork_rng(devices=[]):  # the pretrained weights may be out of reach
            start = _pretrained_features(model, settings, learnt)
            votes[2, first_learnt:] = out_of_fold(
                start, labels[first_learnt:], groups_of[first_learnt:], len(model.classes)
            )

    best, suggested = (scores := votes.nanmean(0)).max(1)
    margins = (best - scores.gather(1, labels[:, None])[:, 0]).nan_to_num(0)
    suspects = []
    for row in margins.argsort(descending=True, stable=True)[:LISTED].tolist():
        sample = samples[row]
        margin = float(margins[row])
        if margin > 0:
            suspects.append(
                Suspect(sample.path, sample.key, sample.domain, sample.label, model.classes[suggested[row]], margin)
            )
    return suspects


def out_of_fold(features: Tensor, labels: Tensor, groups: Tensor, classes: int) -> Tensor:
    """Return each image's logits from a discriminant that saw none of its group, or NaN if that lacks its label."""
    logits = torch.full((len(labels), classes), torch.nan)
    folds = groups % FOLDS
    for fold in folds.unique():
        is_out = folds == fold
        known = labels[~is_out]
        if len(known.unique()) > 1:
            head = fit_discriminant(features[~is_out, None], known, torch.zeros_like(known), classes)
            is_judged = is_out & torch.isin(labels, known)
            logits[is_judged] = head(features[is_judged])
    return logits


def _pretrained_features(model: Classifier, settings: TrainSettings, samples: Sequence[Sample]) -> Tensor:
    precision = pick_precision("auto", model.device, scaled=True)
    start = freeze(start_model(settings, model.classes), model.device, precision, settings.data.cache != "none")
    return predictions_of(start, samples, features=True).features
