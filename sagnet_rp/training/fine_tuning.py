"""The stage in which a backbone's weights learn. Lightning, algorithms, layers and SagNet all live inside it."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

from pytorch_lightning import Callback
from torch import Tensor, nn

from sagnet_rp.datasets.splits import Split, members_of
from sagnet_rp.errors import UserError
from sagnet_rp.evaluation.predictions import predictions_of
from sagnet_rp.files.progress import notice
from sagnet_rp.files.tensors import load_tensors
from sagnet_rp.hardware import describe, pick_precision
from sagnet_rp.loading.batches import TrainingBatches
from sagnet_rp.models.backbones import classifier_prefixes, size_arguments
from sagnet_rp.models.classifier import Classifier, plain_weights
from sagnet_rp.models.lora import add_lora, merge_lora
from sagnet_rp.models.probe import SCALE
from sagnet_rp.runs.trainer import FiniteGuard, ResumePoint, StepProgress, fit
from sagnet_rp.sagnet.adversary import NORM_LAYERS
from sagnet_rp.sagnet.network import SagNet
from sagnet_rp.settings.train import TrainSettings
from sagnet_rp.stylization.augmentation import batch_stylizer
from sagnet_rp.training.adaptation import UnlabelledBatches
from sagnet_rp.training.averaging import make_average
from sagnet_rp.training.module import TrainingData, TrainingModule
from sagnet_rp.training.plan import Setup, Stage
from sagnet_rp.training.probe import sample_of
from sagnet_rp.training.validation import Selection, TrainingBoard, ValidationImages

Watchers = Callable[[TrainSettings, Classifier], Sequence[Callback]]
"""Makes callbacks that look at the model while it trains, and change nothing."""


class FineTuning(Stage):
    """Under DDP, all processes but the first exit here."""

    parts = ("train", "val", "labelled", "unlabelled")

    def __init__(
        self, setup: Setup, claim: Callable[[], None] = lambda: None, watchers: Watchers | None = None
    ) -> None:
        super().__init__(setup, claim)
        self.watchers = watchers

    def __call__(self, model: Classifier, split: Split) -> Classifier:
        settings, folder, device = self.settings, self.setup.folder, self.setup.device
        precision = pick_precision(settings.trainer.precision, device, scaled=True)
        stylize = batch_stylizer(settings.data.augment, settings.seed, precision)
        start = self._start_of_blend(model)
        module = self.module_for(model, split)
        batches, unlabelled = TrainingBatches(split, settings.data, model.preprocessing, settings.seed, stylize), None
        if settings.adaptation:
            unlabelled = UnlabelledBatches(split, batches, settings.adaptation.per_batch, self.setup.teacher, device)
        average = make_average(module.kept, settings, batches)
        steps = folder.steps if split.kind == "domainbed" and settings.sweep.grid else None
        logits_of = ValidationImages(model, split.val, precision)
        selection = Selection(module.kept, logits_of, split, settings, average, steps)
        resume = ResumePoint(folder.last, settings.trainer.save_every, self.started)
        callbacks: list[Callback | None] = [
            FiniteGuard(),
            StepProgress(f"Training {settings.method}" + (" (demo)" if settings.data.name == "demo" else "")),
            TrainingBoard(list(split.train), model.preprocessing, settings.trainer.log_every),
            average,
            selection,
            *(self.watchers(settings, model) if self.watchers else ()),
            resume,
        ]
        trainer = self.setup.trainer_for(precision, callbacks)
        if trainer.is_global_zero:
            self.claim()
            verb = "Resuming" if folder.last.exists() else "Training into"
            notice(f"{verb} {folder.path} on {describe(device)}, {precision}, with the {split.kind} split.")
        data = TrainingData(batches, unlabelled, module.algorithm.wants_second_view)
        fit(trainer, module, data, folder.last if folder.last.exists() else None)
        if not trainer.is_global_zero:
            raise SystemExit(0)
        self.started, self.facts = resume.started, {"selected_step": selection.best["step"], "precision": precision}
        self.facts["clipped_share"] = module.adversary.clipped_share if module.adversary else None
        if split.kind == "domainbed":
            spare, weights = copy.deepcopy(model), plain_weights(average.average if average else module.kept)
            self.last = lambda: self._plain(copy.deepcopy(spare), weights, start)
            self.steps = (
                (int(file.stem), self._plain(copy.deepcopy(spare), load_tensors(file), start))
                for file in folder.steps.glob("[0-9]*.ckpt")
            )
        return self._plain(model, selection.best["weights"], start)

    def module_for(self, model: Classifier, split: Split) -> TrainingModule:
        """The module that trains, which shares the model's weights."""
        chosen, data, penalties = self.settings.model, self.settings.data, {}
        if data.augment.start_size and size_arguments(chosen.backbone, data.size):
            raise UserError(f"data.augment.start_size: {chosen.backbone} takes images of one size only")
        if chosen.text.enabled and chosen.text.hold:
            measured = split.train if chosen.starts_with_probe else sample_of(split.train)
            length = float(predictions_of(model, members_of(measured), features=True).features.norm(dim=1).mean())
            penalties["hold"] = _Hold(model.head, chosen.text.hold * (length / SCALE) ** 2)
        model.cpu().train().encoder = None
        if chosen.tuning == "lora":
            add_lora(model.backbone, chosen.lora, data.size)
            if chosen.adversary.weight and chosen.adversary.parameters == "norm":
                nn.ModuleList(part for part in model.modules() if isinstance(part, NORM_LAYERS)).requires_grad_()
        network = SagNet.from_settings(model.backbone, chosen, data.size, self.settings.seed)
        network.penalties.update(penalties)
        return self.setup.module_around(network, len(split.train), model.preprocessing)

    def _start_of_blend(self, model: Classifier) -> dict[str, Tensor]:
        """A head that starts at random is left as trained."""
        start = plain_weights(model.backbone) if self.settings.model.blend else {}
        heads = () if model.is_fitted else classifier_prefixes(model.backbone)
        return {
            name: value for name, value in start.items() if value.is_floating_point() and not name.startswith(heads)
        }

    def _plain(self, model: Classifier, weights: dict[str, Tensor], start: dict[str, Tensor]) -> Classifier:
        """Without hooks, with LoRA's changes merged, and with the `start` blended in (Wortsman et al. 2022)."""
        model.cpu().backbone.load_state_dict(weights)
        if self.settings.model.tuning == "lora":
            merge_lora(model.backbone)
        state = model.backbone.state_dict()
        state |= {name: state[name].lerp(value, self.settings.model.blend) for name, value in start.items()}
        plain = Classifier.from_weights(model.name, state, model.classes, model.preprocessing, model.imagenet_head)
        return plain.place(self.setup.device)


class _Hold:
    """The squared distance of a layer's weight from where it is now."""

    def __init__(self, layer: Any, strength: float) -> None:
        self.layer, self.strength, self.start = layer, strength, layer.weight.detach().clone()

    def __call__(self) -> Tensor:
        self.start = self.start.to(self.layer.weight.device)
        return self.strength * (self.layer.weight - self.start).square().sum()
