"""The network that a run starts from, and which of its weights learn."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from sagnet_rp.data.broken import naming_all_broken
from sagnet_rp.data.dataset import Dataset
from sagnet_rp.data.splits import Split
from sagnet_rp.errors import UserError
from sagnet_rp.files.progress import notice
from sagnet_rp.hardware import pick_device
from sagnet_rp.models.backbones import check_patches, classifier_prefixes, size_arguments
from sagnet_rp.models.classifier import Classifier, plain_weights
from sagnet_rp.models.lora import add_lora, merge_lora
from sagnet_rp.models.probe import SCALE, Space
from sagnet_rp.sagnet.adversary import NORM_LAYERS
from sagnet_rp.sagnet.network import SagNet
from sagnet_rp.settings.model import ModelSettings
from sagnet_rp.settings.train import TrainSettings
from sagnet_rp.training.frozen import Frozen

MEASURED = 32
"""Pictures of each source, from which the length of the features is taken."""


class Tuned(Classifier):
    """A model in training, which saves as an ordinary one."""

    def __init__(self, model: Classifier, settings: ModelSettings, fresh_classifier: bool) -> None:
        super().__init__(model.name, model.backbone, model.classes, model.preprocessing, model.imagenet_head)
        self.settings = settings
        self.start = plain_weights(model.backbone) if settings.blend else {}
        if fresh_classifier:
            heads = classifier_prefixes(self.backbone)
            self.start = {name: value for name, value in self.start.items() if not name.startswith(heads)}

    @torch.no_grad()
    def save(self, path: Path) -> None:
        """Ends training: merges LoRA's changes, and blends in the starting weights (Wortsman et al. 2022)."""
        if self.settings.tuning == "lora":
            merge_lora(self.backbone)
        for name, value in self.backbone.state_dict().items():
            if name in self.start and value.is_floating_point():
                value.lerp_(self.start[name].to(value), self.settings.blend)
        super().save(path)


def assemble(settings: TrainSettings, dataset: Dataset, split: Split, new: bool = True) -> tuple[SagNet, Classifier]:
    """The network that trains, and the plain model that shares its weights. A run that is not `new` keeps its size."""
    chosen, data = settings.model, settings.data
    frozen = Frozen(settings, dataset.classes, torch.device("cpu"))
    backbone = frozen.model.backbone
    if new:
        check_patches(backbone, data.size)
    if data.augment.start_size and size_arguments(chosen.backbone, data.size):
        raise UserError(f"data.augment.start_size: {chosen.backbone} takes images of one size only")
    probes = chosen.tuning == "lp_ft" or (chosen.tuning == "lora" and chosen.lora.probe_first)
    penalties = {}
    if probes or chosen.text.enabled:
        frozen.device = pick_device(settings.trainer.device)
        with torch.random.fork_rng(devices=[]), naming_all_broken(dataset.samples, data):
            length = _start_classifier(frozen, split, probes)
        frozen.model.cpu().train()
        if chosen.text.enabled and chosen.text.hold:
            penalties["hold"] = _Hold(frozen.classifier, chosen.text.hold * (length / SCALE) ** 2)
    model = Tuned(frozen.model, chosen, not (probes or chosen.text.enabled or frozen.continues))
    if chosen.tuning == "lora":
        add_lora(backbone, chosen.lora)
        if chosen.adversary.weight and chosen.adversary.parameters == "norm":
            nn.ModuleList(part for part in backbone.modules() if isinstance(part, NORM_LAYERS)).requires_grad_()
    network = SagNet.from_settings(backbone, chosen, data.size, settings.seed)
    network.penalties.update(penalties)
    return network, model


def _start_classifier(frozen: Frozen, split: Split, probes: bool) -> float:
    """Set it to a probe's (Kumar et al. 2022), or to the anchor's. Gives the mean length of the features."""
    start = frozen.start
    if probes:
        examples = frozen.examples(split.train, views=True)
        classifier, choice = frozen.fit(examples, frozen.examples(split.val) if len(split.train) == 1 else None)
        notice(f"The classifier starts from a probe with penalty {choice.penalty:g}.")
    else:
        examples = frozen.examples({name: own[:: -(-len(own) // MEASURED)] for name, own in split.train.items()})
        space = Space(examples.features, len(frozen.classes), start)
        classifier = space.folded(space.weight, space.bias)
    frozen.classifier.load_state_dict(classifier.state_dict())
    return float(examples.features.norm(dim=1).mean())


class _Hold:
    """The squared distance of a layer's weight from where it is now."""

    def __init__(self, layer: Any, strength: float) -> None:
        self.layer, self.strength, self.start = layer, strength, layer.weight.detach().clone()

    def __call__(self) -> Tensor:
        self.start = self.start.to(self.layer.weight.device)
        return self.strength * (self.layer.weight - self.start).square().sum()
