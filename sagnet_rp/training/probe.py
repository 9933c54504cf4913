"""The stages on frozen features: the class names, the linear probe, and an algorithm's steps after it.

A probe's penalty is chosen by leaving one source out. Validation images resemble the training ones, and so favour the
weakest penalty, which does worst on a new domain.
"""

import hashlib
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate
from torch.utils.data import DataLoader, Dataset

from sagnet_rp import __version__
from sagnet_rp.datasets.dataset import Sample
from sagnet_rp.datasets.splits import ByDomain, Split, first_best, leave_out, members_of
from sagnet_rp.errors import UserError
from sagnet_rp.evaluation.metrics import summary_scores, tally
from sagnet_rp.evaluation.predictions import domains_of, predictions_of
from sagnet_rp.files.progress import notice
from sagnet_rp.hardware import describe
from sagnet_rp.loading.batches import AUGMENTATION, SAMPLING, DrawnBatch, Sampler
from sagnet_rp.models.classifier import Classifier, run_network
from sagnet_rp.models.features import FeatureStore, freeze
from sagnet_rp.models.probe import SCALE, Anchor, Examples, FeatureHead, Probe, Space
from sagnet_rp.models.statistics import Head, fit_discriminant
from sagnet_rp.models.text import text_anchor
from sagnet_rp.runs.trainer import FiniteGuard, StepProgress, fit
from sagnet_rp.sagnet.network import SagNet
from sagnet_rp.settings.train import TrainSettings
from sagnet_rp.training.averaging import make_average
from sagnet_rp.training.module import TrainingData
from sagnet_rp.training.setup import Setup, Training, TrainingStage
from sagnet_rp.training.validation import Selection, TrainingBoard

MEASURED = 32
"""Images of each source, from which the length of the features is taken."""
TOLERANCE = 1e-5
"""Enough to settle all but the closest predictions, at about half the cost of a final fit's."""


def sample_of(domains: ByDomain) -> ByDomain:
    """Return up to `MEASURED` images of each domain, evenly spaced."""
    return {name: samples[:: math.ceil(len(samples) / MEASURED)] for name, samples in domains.items()}


def examples_of(model: Classifier, domains: ByDomain) -> Examples:
    """Return the features of these images, with each of their views if the model has several."""
    table = predictions_of(model, members_of(domains), features=True)
    views = table.each_view if table.each_view.shape[1] > 1 else None
    return Examples(table.features, table.labels, domains_of(table.samples), views)


def _frozen(model: Classifier, setup: Setup) -> Classifier:
    return freeze(model, setup.device, setup.precision, setup.settings.data.cache != "none")


class ClassNames(TrainingStage):
    """Makes the head from the class names, through the text tower. Images give it nothing but its scale."""

    parts = ("train",)

    def __call__(self, model: Classifier, split: Split) -> tuple[Classifier, Training]:
        if _frozen(model, self.setup).is_fitted:
            notice("The classifier starts from the earlier run's, and not from the class names.")
            return model, Training("none")
        width = model.get_head().weight.shape[1]
        anchor = text_anchor(self.settings.model, model.classes, width, self.settings.data.cache != "none")
        space = Space(_some_features(model, split.train), len(model.classes), anchor)
        model.set_head(space.starting_head())
        model.anchor, model.is_fitted = anchor, True
        return model, Training("none")


def _some_features(model: Classifier, sources: ByDomain) -> Tensor:
    """Return the features of a few source images or, in a run without data, of generated textures."""
    if sources:
        return examples_of(model, sample_of(sources)).features
    cells = torch.rand(8, 3, 6, 6, generator=torch.Generator().manual_seed(0))
    pixels = (255 * interpolate(cells, model.preprocessing.size, mode="bilinear")).byte().permute(0, 2, 3, 1)
    return run_network(model, model.with_features, model.preprocessing, [pixels], model.precision)[1]


class LinearProbe(TrainingStage):
    """Fits the head to frozen features. It keeps no checkpoint, since a stopped run goes on from the cached features.

    Before fine-tuning, it keeps a random head from distorting the features (Kumar et al. 2022).
    """

    parts = ("train", "val")

    def __call__(self, model: Classifier, split: Split) -> tuple[Classifier, Training]:
        setup, is_last = self.setup, self.settings.model.tuning == "probe"
        if is_last and (setup.algorithm.takes("backbone") or setup.algorithm.kind.wants_second_view):
            raise UserError(
                "algorithm: it needs the backbone, and with model.tuning probe there are only the pooled features"
            )
        model = _frozen(model, setup)
        if is_last and not setup.is_trial:
            where = f"{setup.folder.path} on {describe(setup.device)}, {model.precision}"
            notice(f"Probing into {where}, with the {split.kind} split.")

        examples = examples_of(model, split.train)
        if self.settings.model.probe.head == "discriminant":
            views = examples.features[:, None] if examples.views is None else examples.views
            head = fit_discriminant(views, examples.labels, examples.domains, len(model.classes))
            training = Training("none", probe={"penalty": None, "scores": {}})
        else:
            head, training = self._regression(model, split, examples, is_last)
        model.set_head(head)
        model.is_fitted = True
        return model, training

    def _regression(self, model: Classifier, split: Split, examples: Examples, is_last: bool) -> tuple[Head, Training]:
        settings = self.settings
        classes = len(model.classes)
        has_one_source = len(split.train) == 1
        val = examples_of(model, split.val) if has_one_source else None
        penalty, scores = choose_penalty(examples, classes, settings, model.anchor, val)
        solver = Probe(examples, classes, model.anchor, settings.data.balance_classes)
        record = {"penalty": penalty, "scores": {f"{tried:g}": score for tried, score in scores.items()}}

        if is_last and settings.takes_steps:
            head, step = self._take_steps(model, split, examples, solver, penalty)
            training = Training(settings.selection.rule, step, probe=record)
        else:
            head = solver.fit(penalty)
            training = Training("source_validation" if has_one_source else "leave_one_source_out", probe=record)

        if not is_last:
            notice(f"The classifier starts from a probe with penalty {penalty:g}.")
        elif model.anchor and settings.model.blend:
            head = head.toward(solver.space.starting_head(), settings.model.blend)
        return head, training

    def _take_steps(
        self, model: Classifier, split: Split, examples: Examples, probe: Probe, penalty: float
    ) -> tuple[Head, int]:
        """Train the head with the run's algorithm on rows of features, and return it with its step.

        The probe's penalty stays on.
        """
        settings, space, device = self.settings, probe.space, self.setup.device
        head = FeatureHead(*probe.solve(penalty))
        network = SagNet(head, sr=False, style_head=False)
        anchor = space.weight.to(device)
        network.penalties["hold"] = lambda: penalty * ((head.product()[0] - anchor) / SCALE).square().sum()
        module = self.setup.module_around(network, len(split.train))
        row_of = dict(zip(members_of(split.val), space(examples_of(model, split.val).features), strict=True))

        @torch.no_grad()
        def logits_of(candidate: nn.Module, samples: Sequence[Sample]) -> Tensor:
            return candidate(torch.stack([row_of[sample] for sample in samples]).to(device)).cpu()

        batches: Any = FeatureBatches(examples, space, settings)
        average = make_average(module.kept, settings, batches)
        selection = Selection(module.kept, logits_of, split, settings, average)
        board = TrainingBoard(list(split.train), None, settings.trainer.log_every)
        callbacks = [FiniteGuard(), StepProgress(f"Training {settings.method}"), board, average, selection]
        self.claim()
        trainer = self.setup.trainer_for("float32", callbacks)
        fit(trainer, module, TrainingData(batches))
        head.cpu().requires_grad_(False).load_state_dict(selection.best["weights"])
        return space.folded(*head.product()), selection.best["step"]


@torch.no_grad()
def choose_penalty(
    examples: Examples, classes: int, settings: TrainSettings, start: Anchor | None = None, val: Examples | None = None
) -> tuple[float, dict[float, float]]:
    """Return the best penalty, or the stronger of equals, and each one's score. A single domain is scored on `val`.

    The scores are cached beside the features, since every seed and method of a sweep asks for the same.
    """
    candidates = sorted({*settings.model.probe.penalties}, reverse=True)
    balanced, metric = settings.data.balance_classes, settings.selection.metric
    if len(candidates) == 1:
        return candidates[0], {}

    def score(_: object) -> Tensor:
        tallies: list[dict[str, Tensor]] = [{} for _ in candidates]
        for _, (domain,) in leave_out(examples.domains.unique().tolist()):
            left_out = examples.domains == domain
            train, test = (examples, val) if val else (examples[~left_out], examples[left_out])
            probe = Probe(train, classes, start, balanced)
            for penalty, found in zip(candidates, tallies, strict=True):
                predicted = probe.fit(penalty, TOLERANCE)(test.features).argmax(1)
                found[str(domain)] = tally(predicted, test.labels, classes)
        return torch.tensor([[summary_scores(found)[metric] for found in tallies]], dtype=torch.float64)

    recipe = {"penalties": candidates, "by": [__version__, classes, balanced, metric]}
    store = FeatureStore(recipe, settings.data.cache != "none")
    (row,) = store.fetch([_digest(examples, val, start)], score, "Choosing the penalty", np.float64).tolist()
    scores = dict(zip(candidates, row, strict=True))
    return first_best(scores), scores


def _digest(*parts: Examples | Anchor | None) -> str:
    digest = hashlib.sha256()
    for part in parts:
        for tensor in vars(part).values() if part else [None]:
            digest.update(repr(None if tensor is None else tensor.shape).encode())
            digest.update(b"" if tensor is None else tensor.numpy(force=True).tobytes())
    return digest.hexdigest()


class FeatureBatches(Dataset[DrawnBatch]):
    """In place of `TrainingBatches`. It draws the same images, and of each one a view at random."""

    def __init__(self, examples: Examples, space: Space, settings: TrainSettings) -> None:
        data, self.seed, self.labels, self.domains = settings.data, settings.seed, examples.labels, examples.domains
        self.inputs = space(examples.with_views().features).unflatten(0, (len(self.labels), -1))
        self.rows = [np.flatnonzero(self.domains == source) for source in self.domains.unique()]
        self.share = data.share(len(self.rows))
        self.samplers = [
            Sampler(self.labels[rows].numpy(), data.balance_classes, self.seed, SAMPLING, source)
            for source, rows in enumerate(self.rows)
        ]

    def __getitem__(self, number: int) -> DrawnBatch:
        picks = [rows[sampler.draw(number, self.share)] for rows, sampler in zip(self.rows, self.samplers, strict=True)]
        rows = np.concatenate(picks)
        views = np.random.default_rng([self.seed, AUGMENTATION, number]).integers(self.inputs.shape[1], size=len(rows))
        return DrawnBatch(self.inputs[rows, views][..., None, None], self.labels[rows], self.domains[rows], number)

    def finish(self, raw: DrawnBatch, device: torch.device) -> DrawnBatch:
        return DrawnBatch(raw.images.to(device), raw.labels.to(device), raw.domains.to(device), raw.number)

    def loader(self, numbers: Iterable[int], device: torch.device, length: int = 0) -> DataLoader[DrawnBatch]:
        return DataLoader(self, None, sampler=numbers)
