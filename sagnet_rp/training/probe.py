"""The stages on frozen features: the class names, the linear probe, and an algorithm's steps after it.

A probe's penalty is chosen by leaving one source out. Validation images resemble the training ones, and so favour the
weakest penalty, which does worst on a new domain.
"""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate
from torch.utils.data import DataLoader, Dataset

from sagnet_rp import __version__
from sagnet_rp.algorithms.base import ERM
from sagnet_rp.datasets.dataset import Sample
from sagnet_rp.datasets.splits import ByDomain, Split, first_best, leave_out, members_of
from sagnet_rp.errors import UserError
from sagnet_rp.evaluation.predictions import labels_of, summary_scores, tally
from sagnet_rp.files.progress import notice
from sagnet_rp.hardware import describe, pick_precision
from sagnet_rp.loading.batches import AUGMENTATION, SAMPLING, DrawnBatch, Sampler
from sagnet_rp.models.classifier import Classifier, run_network
from sagnet_rp.models.features import FeatureStore, FrozenEncoder
from sagnet_rp.models.probe import SCALE, Anchor, Examples, FeatureHead, Probe, Space
from sagnet_rp.models.text import text_anchor
from sagnet_rp.runs.trainer import FiniteGuard, StepProgress, fit
from sagnet_rp.sagnet.network import SagNet
from sagnet_rp.settings.train import TrainSettings
from sagnet_rp.training.averaging import make_average
from sagnet_rp.training.module import TrainingData
from sagnet_rp.training.plan import Setup, Stage
from sagnet_rp.training.site import Sources
from sagnet_rp.training.validation import Selection, TrainingBoard
from sagnet_rp.training.views import Views

MEASURED = 32
"""Images of each source, from which the length of the features is taken."""
TOLERANCE = 1e-5
"""Enough to settle all but the closest predictions, at about half the cost of a final fit's."""


def freeze(model: Classifier, setup: Setup) -> Classifier:
    """From now on its features come from the cache, in the run's precision."""
    if model.encoder is None:
        model.place(setup.device).precision = pick_precision(
            setup.settings.trainer.precision, setup.device, scaled=True
        )
        model.encoder = FrozenEncoder(model, setup.settings.data.cache != "none")
    if model.is_fitted and model.anchor is None:
        model.anchor = Anchor(*(part.detach().cpu().clone() for part in (model.head.weight, model.head.bias)))
    return model


def sample_of(domains: ByDomain) -> ByDomain:
    return {name: samples[:: -(-len(samples) // MEASURED)] for name, samples in domains.items()}


def examples_of(model: Classifier, domains: ByDomain, views: TrainSettings | None = None) -> Examples:
    """With the encoder's own views, and as many augmented ones as the settings in `views` ask for."""
    paths = [sample.path for sample in members_of(domains)]
    each = model.encoder.of_each_view(paths)
    further = [each] if each.shape[1] > 1 else []
    further += [Views(views, model)(paths)] if views and views.model.probe.views else []
    numbers = torch.repeat_interleave(torch.tensor([len(samples) for samples in domains.values()]))
    labels = labels_of(members_of(domains), model.classes)
    return Examples(each.mean(1), labels, numbers, torch.cat(further, 1) if further else None)


class ClassNames(Stage):
    """The head from the class names, through the text tower. Images give it nothing but its scale."""

    parts = ("train",)

    def __call__(self, model: Classifier, split: Split) -> Classifier:
        if freeze(model, self.setup).is_fitted:
            notice("The classifier starts from the earlier run's, and not from the class names.")
            return model
        cache = self.settings.data.cache != "none"
        model.anchor = text_anchor(self.settings.model, model.classes, model.head.in_features, cache)
        self.facts = {"selected_step": 0, "precision": model.precision, "selection": "none"}
        space = Space(_some_features(model, split.train), len(model.classes), model.anchor)
        model.head.load_state_dict(space.folded(space.weight, space.bias).state_dict())
        model.is_fitted = True
        return model


def _some_features(model: Classifier, sources: ByDomain) -> Tensor:
    """Without any data, those of generated textures give the scale."""
    if sources:
        return examples_of(model, sample_of(sources)).features
    cells = torch.rand(8, 3, 6, 6, generator=torch.Generator().manual_seed(0))
    views = (255 * interpolate(cells, model.preprocessing.size, mode="bilinear")).byte().permute(0, 2, 3, 1)
    return run_network(model, model.with_features, model.preprocessing, [views], model.precision)[1]


class LinearProbe(Stage):
    """It keeps no checkpoint: a stopped run goes on from the features that are cached. Before fine-tuning, it keeps
    a random head from distorting the features (Kumar et al. 2022).
    """

    parts = ("train", "val")

    def __call__(self, model: Classifier, split: Split) -> Classifier:
        settings, setup, is_last = self.settings, self.setup, self.settings.model.tuning == "probe"
        if is_last and (setup.algorithm.takes("backbone") or setup.algorithm.kind.wants_second_view):
            raise UserError(
                "algorithm: it needs the backbone, and with model.tuning probe there are only the pooled features"
            )
        model = freeze(model, setup)
        if is_last:
            where = f"{setup.folder.path} on {describe(setup.device)}, {model.precision}"
            notice(f"Probing into {where}, with the {split.kind} split.")
        examples = examples_of(model, split.train, settings)
        val = examples_of(model, split.val) if len(split.train) == 1 else None
        penalty, scores = choose_penalty(examples, len(model.classes), settings, model.anchor, val)
        solver = Probe(examples, len(model.classes), model.anchor, settings.data.balance_classes)
        self.facts = {"selected_step": 0, "precision": model.precision}
        self.facts["probe"] = {"penalty": penalty, "scores": {f"{tried:g}": score for tried, score in scores.items()}}
        if is_last and takes_steps(setup):
            head = self._take_steps(model, split, examples, solver, penalty)
        else:
            head = solver.fit(penalty)
            if is_last and not settings.model.blend:
                self.claim()
                Sources(examples, model.anchor, penalty, settings.data.balance_classes).save(setup.folder.features)
            self.facts["selection"] = "leave_one_source_out" if len(split.train) > 1 else "source_validation"
        if not is_last:
            notice(f"The classifier starts from a probe with penalty {penalty:g}.")
        elif model.anchor and settings.model.blend:
            first = solver.space.folded(solver.space.weight, solver.space.bias)
            for fitted, start in zip(head.parameters(), first.parameters(), strict=True):
                fitted.data.lerp_(start.data, settings.model.blend)
        model.head.load_state_dict(head.state_dict())
        model.is_fitted = True
        return model

    def _take_steps(
        self, model: Classifier, split: Split, examples: Examples, probe: Probe, penalty: float
    ) -> nn.Linear:
        """The ordinary training module, whose images are rows of features. The probe's penalty stays on."""
        settings, space, device = self.settings, probe.space, self.setup.device
        head = FeatureHead(*probe.solve(penalty))
        network, anchor = SagNet(head, sr=False, style_head=False), space.weight.to(device)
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
        self.facts["selected_step"] = selection.best["step"]
        return space.folded(*head.product())


def takes_steps(setup: Setup) -> bool:
    """Whether the run asks for more than the logistic regression that L-BFGS solves."""
    settings = setup.settings
    extras = settings.layers, settings.optimizer.sam, settings.model.label_smoothing, settings.average.kind != "none"
    return setup.algorithm.kind is not ERM or any(extras)


@torch.no_grad()
def choose_penalty(
    examples: Examples, classes: int, settings: TrainSettings, start: Anchor | None = None, val: Examples | None = None
) -> tuple[float, dict[float, float]]:
    """The best, the stronger of equals, and each one's score. A single domain is scored on `val`.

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
