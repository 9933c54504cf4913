"""A run's starting model, frozen: its features, and the classifiers that are fitted to them."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from sagnet_rp.data.preprocessing import Preprocessing
from sagnet_rp.data.splits import ByDomain, members_of
from sagnet_rp.errors import UserError
from sagnet_rp.files.progress import notice
from sagnet_rp.hardware import pick_precision
from sagnet_rp.models.backbones import start_backbone
from sagnet_rp.models.classifier import Classifier
from sagnet_rp.models.features import FrozenFeatures
from sagnet_rp.models.probe import Anchor, Examples, fit_probe
from sagnet_rp.models.text import text_anchor
from sagnet_rp.settings.train import TrainSettings
from sagnet_rp.training.close_calls import settled
from sagnet_rp.training.probe_choice import Choice, choose_penalty
from sagnet_rp.training.scoring import labels_of
from sagnet_rp.training.views import Views


class Frozen:
    """`model` is built at once, from torch's generator. Features and text are computed when first asked for."""

    def __init__(self, settings: TrainSettings, classes: Sequence[str], device: torch.device) -> None:
        self.settings, self.classes, self.device = settings, list(classes), device
        start = start_backbone(settings.model, self.classes, settings.data.size)
        preprocessing = Preprocessing.from_settings(settings.data, start.backbone.pretrained_cfg)
        self.model = Classifier(settings.model.backbone, start.backbone, classes, preprocessing, start.imagenet_head)
        self.continues = bool(start.kept)
        """Whether the classifier is an earlier run's."""

    @property
    def classifier(self) -> nn.Linear:
        found = self.model.backbone.get_classifier()
        if not isinstance(found, nn.Linear) or found.bias is None:
            raise UserError(f"model.backbone: a probe needs one linear classifier, and {self.model.name} has none")
        return found

    @cached_property
    def features(self) -> FrozenFeatures:
        precision = pick_precision(self.settings.trainer.precision, self.device, scaled=True)
        return FrozenFeatures(self.model, self.device, precision, self.settings.data.cache != "none")

    @cached_property
    def start(self) -> Anchor | None:
        """An earlier run's classifier, or else the class names', if the settings ask for that."""
        weight, bias, model = self.classifier.weight, self.classifier.bias, self.settings.model
        if self.continues:
            if model.text.enabled:
                notice("The classifier starts from the earlier run's, and not from the class names.")
            return Anchor(weight.detach().cpu().clone(), bias.detach().cpu().clone())
        if model.text.enabled:
            return text_anchor(model, self.classes, weight.shape[1], self.settings.data.cache != "none")
        return None

    def examples(self, domains: ByDomain, views: bool = False) -> Examples:
        """With `views`, as many as the settings ask for."""
        paths = [[sample.path for sample in samples] for samples in domains.values()]
        further = Views(self.settings, self.features) if views and self.settings.model.probe.views else None
        return Examples(
            torch.cat([self.features(own) for own in paths]),
            labels_of(members_of(domains), self.classes),
            torch.repeat_interleave(torch.tensor([len(own) for own in paths])),
            torch.cat([further(own) for own in paths]) if further else None,
        )

    def choose(self, examples: Examples, val: Examples | None = None) -> Choice:
        settings = self.settings
        fitting = self.start, settings.data.balance_classes, settings.selection.metric
        cache = settings.data.cache != "none"
        return choose_penalty(examples, len(self.classes), settings.model.probe.penalties, *fitting, val, cache)

    def fit(self, examples: Examples, val: Examples | None = None) -> tuple[nn.Linear, Choice]:
        """A classifier for the raw features. `val` chooses its penalty only where there is one domain."""
        choice, balanced = self.choose(examples, val), self.settings.data.balance_classes
        return fit_probe(examples, len(self.classes), choice.penalty, self.start, balanced), choice

    @torch.no_grad()
    def logits(self, domains: ByDomain) -> dict[str, Tensor]:
        """The model's, from cached features. Close calls are made again in float32, as `evaluate` makes them."""
        return {domain: self._logits([sample.path for sample in samples]) for domain, samples in domains.items()}

    def _logits(self, paths: Sequence[Path | str]) -> Tensor:
        weight, bias = self.classifier.weight.cpu(), self.classifier.bias.cpu()
        logits = linear(self.features(paths), weight, bias)
        if self.features.precision == "float32":
            return logits
        return settled(logits, lambda rows: linear(self.features([paths[r] for r in rows], "float32"), weight, bias))
