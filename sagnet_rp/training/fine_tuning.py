"""The stage in which a backbone's weights learn. Lightning, algorithms, layers and SagNet all live inside it."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from pytorch_lightning import Callback
from torch import Tensor, nn

from sagnet_rp.datasets.splits import Split, members_of
from sagnet_rp.errors import UserError
from sagnet_rp.evaluation.predictions import predictions_of
from sagnet_rp.files.progress import notice
from sagnet_rp.files.tensors import load_tensors
from sagnet_rp.hardware import choose_attention, describe
from sagnet_rp.loading.batches import TrainingBatches
from sagnet_rp.models.backbones import classifier_of, classifier_prefixes, size_arguments
from sagnet_rp.models.classifier import Classifier, plain_weights
from sagnet_rp.models.lora import add_lora, merge_lora
from sagnet_rp.models.probe import SCALE
from sagnet_rp.runs.trainer import FiniteGuard, ResumePoint, StepProgress, fit
from sagnet_rp.sagnet.adversary import NORM_LAYERS
from sagnet_rp.sagnet.network import SagNet
from sagnet_rp.settings.train import TrainSettings
from sagnet_rp.stylization.augmentation import batch_stylizer
from sagnet_rp.training.averaging import make_average
from sagnet_rp.training.module import TrainingData, TrainingModule
from sagnet_rp.training.probe import sample_of
from sagnet_rp.training.setup import Training, TrainingStage
from sagnet_rp.training.target import UnlabelledBatches
from sagnet_rp.training.validation import Selection, TrainingBoard, ValidationImages

Weights = dict[str, Tensor]
Watchers = Callable[[TrainSettings, Classifier], Sequence[Callback]]
"""Makes callbacks that look at the model while it trains, and change nothing."""


@dataclass(frozen=True)
class FineTuning(TrainingStage):
    """Trains the backbone, and returns the weights that validation chose. Under DDP, only the first process returns."""

    parts = ("train", "val", "labelled", "unlabelled")
    watchers: Watchers | None = None

    def __call__(self, model: Classifier, split: Split) -> tuple[Classifier, Training]:
        settings, folder, device, precision = self.settings, self.setup.folder, self.setup.device, self.setup.precision
        stylize = batch_stylizer(settings.data.augment, settings.seed, precision)
        start = self._start_of_blend(model)
        module = self.module_for(model, split)
        batches = TrainingBatches(split, settings.data, model.preprocessing, settings.seed, stylize)
        unlabelled = None
        if settings.adaptation:
            unlabelled = UnlabelledBatches(split, batches, settings.adaptation.per_batch, self.setup.teacher, device)

        average = make_average(module.kept, settings, batches)
        keeps_steps = split.kind == "domainbed" and bool(settings.sweep.grid)
        logits_of = ValidationImages(model, split.val, precision)
        selection = Selection(module.kept, logits_of, split, settings, average, folder.steps if keeps_steps else None)
        resume = ResumePoint(folder.last, settings.trainer.save_every, self.started)
        callbacks: list[Callback | None] = [
            FiniteGuard(),
            StepProgress(f"Training {settings.method}" + (" (demo)" if settings.data.name == "demo" else "")),
            TrainingBoard(list(split.train), model.preprocessing, settings.trainer.log_every),
            average,
            selection,
            *(self.watchers(settings, model) if self.watchers else ()),
            None if self.setup.is_trial else resume,
        ]
        trainer = self.setup.trainer_for(precision, callbacks)
        if trainer.is_global_zero and not self.setup.is_trial:
            self.claim()
            verb = "Resuming" if folder.last.exists() else "Training into"
            notice(f"{verb} {folder.path} on {describe(device)}, {precision}, with the {split.kind} split.")
        data = TrainingData(batches, unlabelled, module.algorithm.wants_second_view)
        fit(trainer, module, data, folder.last if folder.last.exists() else None)
        if not trainer.is_global_zero:
            raise SystemExit(0)

        training = Training(
            settings.selection.rule,
            selection.best["step"],
            module.adversary.clipped_share if module.adversary else None,
            earlier_seconds=self.started - resume.started,
        )
        if split.kind == "domainbed":
            last_weights = plain_weights(average.average if average else module.kept)
            training = self._with_other_steps(training, copy.deepcopy(model), last_weights, start)
        return self._plain(model, selection.best["weights"], start), training

    def _with_other_steps(self, training: Training, model: Classifier, last: Weights, start: Weights) -> Training:
        """Return the record with the models that DomainBed's other rules of selection may take."""

        def model_of(weights: Weights) -> Classifier:
            return self._plain(copy.deepcopy(model), weights, start)

        files = self.setup.folder.steps.glob("[0-9]*.ckpt")
        is_last_chosen = training.selected_step == self.settings.trainer.max_steps
        return replace(
            training,
            last_model=None if is_last_chosen else partial(model_of, last),
            step_models=((int(file.stem), model_of(load_tensors(file))) for file in files),
        )

    def module_for(self, model: Classifier, split: Split) -> TrainingModule:
        """Return the module that trains, which shares the model's weights."""
        chosen, data = self.settings.model, self.settings.data
        penalties = {}
        if data.augment.start_size and size_arguments(chosen.backbone, data.size):
            raise UserError(f"data.augment.start_size: {chosen.backbone} takes images of one size only")
        if chosen.text.enabled and chosen.text.hold:
            measured = split.train if chosen.starts_with_probe else sample_of(split.train)
            length = float(predictions_of(model, members_of(measured), features=True).features.norm(dim=1).mean())
            penalties["hold"] = _Hold(classifier_of(model.backbone), chosen.text.hold * (length / SCALE) ** 2)
        model.cpu().train()
        model.encoder = None
        if chosen.tuning == "lora":
            add_lora(model.backbone, chosen.lora, data.size)
            if chosen.adversary.weight and chosen.adversary.parameters == "norm":
                nn.ModuleList(part for part in model.modules() if isinstance(part, NORM_LAYERS)).requires_grad_()
        choose_attention(model, self.setup.device, self.setup.precision)
        network = SagNet.from_settings(model.backbone, chosen, data.size, self.settings.seed)
        network.penalties.update(penalties)
        return self.setup.module_around(network, len(split.train), model.preprocessing)

    def _start_of_blend(self, model: Classifier) -> Weights:
        """Return the weights that `model.blend` mixes back in. A head that starts at random is left as trained."""
        if not self.settings.model.blend:
            return {}
        heads = () if model.is_fitted else classifier_prefixes(model.backbone)
        weights = model.weights().items()
        return {name: value for name, value in weights if value.is_floating_point() and not name.startswith(heads)}

    def _plain(self, model: Classifier, weights: Weights, start: Weights) -> Classifier:
        """Return a model without hooks, with LoRA merged and with the `start` blended in (Wortsman et al. 2022)."""
        model.cpu().load_weights(weights)
        if self.settings.model.tuning == "lora":
            merge_lora(model.backbone)
        state = model.weights()
        for name, value in start.items():
            state[name] = state[name].lerp(value, self.settings.model.blend)
        plain = Classifier.from_weights(model.name, state, model.classes, model.preprocessing, model.imagenet_head)
        if model.preprocessing.view_count > 1:  # several passes an image are worth the run's faster precision
            plain.precision = self.setup.precision
        return plain.place(self.setup.device)


class _Hold:
    """The squared distance of a layer's weight from where it is now."""

    def __init__(self, layer: Any, strength: float) -> None:
        self.layer = layer
        self.strength = strength
        self.start = layer.weight.detach().clone()

    def __call__(self) -> Tensor:
        self.start = self.start.to(self.layer.weight.device)
        return self.strength * (self.layer.weight - self.start).square().sum()
