"""One candidate on one fold, through the very stages that an ordinary run and `adapt` go through."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from sagnet_rp.adaptation.to_site import Adapt, undo_adapting
from sagnet_rp.datasets.dataset import Sample
from sagnet_rp.datasets.identity import contents_of
from sagnet_rp.datasets.splits import Split, members_of
from sagnet_rp.evaluation.predictions import Predictions
from sagnet_rp.files.cache import short_hash
from sagnet_rp.files.tensors import load_tensors, save_tensors
from sagnet_rp.models.probe import Anchor, Space
from sagnet_rp.runs.run import RunFolder
from sagnet_rp.settings.train import TrainSettings
from sagnet_rp.training.pipeline import fit_model
from sagnet_rp.training.plan import RunPlan
from sagnet_rp.training.setup import Setup


@dataclass(frozen=True)
class Answers:
    """The class numbers that a model gives the images of one fold, in their order."""

    plain: Tensor
    adapted: Tensor
    """After adapting to each of the fold's domains, without its labels."""
    by_name: Tensor | None = None
    """By the class names alone, with no training, if the candidate starts from them."""


def run_trial(plan: RunPlan, settings: TrainSettings, split: Split, trials: Path) -> Answers:
    """Return the answers for the split's targets. They are kept in `trials`, so a finished trial is not repeated."""
    keys = [[sample.key for sample in members_of(part)] for part in (split.train, split.val, split.target)]
    folder = RunFolder(trials / short_hash([settings.protocol(), plan.inputs, keys]))
    stored = folder.path.with_suffix(".ckpt")
    if stored.is_file():
        return Answers(**load_tensors(stored))

    setup = Setup(settings, plan.layers, plan.algorithm, folder, None, is_trial=True)
    model, _ = fit_model(setup, split.only("train", "val"))
    plain, adapted, by_name = [], [], []
    for samples in split.target.values():
        unlabelled = [sample._replace(label="") for sample in samples]
        _, fit = Adapt()(model, Split({}, {}, {}, "", unlabelled=unlabelled))
        plain.append(_in_order(fit.before, samples))
        adapted.append(_in_order(fit.after, samples))
        if model.anchor and settings.model.text.enabled:
            by_name.append(_in_order(_by_class_names(fit.before, model.anchor), samples))
        undo_adapting(model)

    answers = Answers(torch.cat(plain), torch.cat(adapted), torch.cat(by_name) if by_name else None)
    save_tensors(vars(answers), stored)
    shutil.rmtree(folder.path, ignore_errors=True)
    return answers


def _by_class_names(table: Predictions, names: Anchor) -> Predictions:
    """Return the answers that the class names alone give for the table's images."""
    head = Space(table.features, len(names.weight), names).starting_head()
    return replace(table, logits=head(table.features))


def _in_order(table: Predictions, samples: list[Sample]) -> Tensor:
    """Return the table's answers for these samples, of which it has each different file once."""
    row_of = table.rows_by_content()
    contents = contents_of([sample.path for sample in samples])
    return table.predicted[[row_of[content] for content in contents]]
