"""Everything about a run that can be checked before any long work."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self
from urllib.parse import quote

from sagnet_rp.algorithms import load_algorithm
from sagnet_rp.algorithms.base import ERM
from sagnet_rp.datasets.benchmarks import open_dataset
from sagnet_rp.datasets.dataset import Dataset
from sagnet_rp.datasets.identity import with_measured_range
from sagnet_rp.datasets.splits import Split, choose_domains
from sagnet_rp.errors import UserError, first_few
from sagnet_rp.files.cache import content_hashes
from sagnet_rp.files.writing import check_outside
from sagnet_rp.layers.base import Layer
from sagnet_rp.layers.plugin import Plugin
from sagnet_rp.models.backbones import check_backbone, exact_name
from sagnet_rp.models.kinds import has_batch_norm
from sagnet_rp.models.text import check_text_tower
from sagnet_rp.models.weights import weights_file
from sagnet_rp.runs.held_out import ScoredSplit, honest_split
from sagnet_rp.runs.provenance import Provenance, images_of
from sagnet_rp.runs.run import RunFolder, provenance_of
from sagnet_rp.settings.train import TrainSettings
from sagnet_rp.stylization.augmentation import stylizer_inputs
from sagnet_rp.training.averaging import SWAD
from sagnet_rp.training.setup import Setup
from sagnet_rp.training.target import Teacher, adaptation_inputs, for_target, with_new_site


@dataclass(frozen=True)
class RunPlan(Setup):
    """A run's setup with its data."""

    dataset: Dataset
    scored: ScoredSplit
    earlier: Provenance
    """That of the starting weights and the teacher."""
    provenance: Provenance
    inputs: dict[str, str]
    """Hashes and versions of all that decides the result, beside the settings."""
    broken: list[str]
    parents: list[RunFolder]
    """The runs that it starts from and is taught by."""

    @classmethod
    def make(cls, settings: TrainSettings, dataset: Dataset | None = None) -> Self:
        """Plan a run. It leaves the device alone, since a cluster's login node plans for cards that it lacks."""
        check_backbone(settings.model.backbone)
        check_text_tower(settings.model)
        dataset = dataset or open_dataset(settings.data)
        target = "+".join(choose_domains(dataset, settings.data)[1] or settings.data.target)
        default_out = Path("runs", *map(folder_name, (settings.method, target or "all", f"seed{settings.seed}")))
        folder = RunFolder(settings.out or default_out)
        check_outside(folder.path, dataset.root)

        weights = weights_file(settings.model.weights) if settings.model.starts_from_file else None
        settings = _settled(settings, dataset, folder, weights)
        layers = {name: Plugin(f"layers.{name}", layer, Layer) for name, layer in settings.layers.items()}
        algorithm = load_algorithm(settings.algorithm)
        teacher = None
        if settings.adaptation and settings.adaptation.teacher:
            teacher = Teacher(for_target(settings.adaptation.teacher, target), dataset.classes)

        earlier = Provenance()
        parents = []
        if weights:
            earlier |= provenance_of(weights, settings.data)
            parents.append(RunFolder.of(weights))
        if teacher:
            earlier |= teacher.folder.provenance(settings.data)
            parents.append(teacher.folder)

        split = honest_split(dataset, settings.data, earlier)
        broken = dataset.broken
        _require_known_sides(split, earlier)
        if settings.adaptation:
            split, broken_at_site = with_new_site(settings, dataset, split, target)
            broken = broken + broken_at_site
        _require_effect(settings, algorithm, split)
        images = images_of(split, settings.data)
        provenance = earlier | Provenance.of(split, images, has_teacher=teacher is not None)
        scored = ScoredSplit.of(split, provenance, images)
        scored.require_images()

        inputs = _inputs(settings, dataset, [*layers.values(), algorithm], weights)
        if settings.adaptation:
            inputs |= adaptation_inputs(split, teacher)
            inputs |= {"algorithm.target": "used"} if algorithm.kind.uses_target else {}
        setup = settings, layers, algorithm, folder, teacher
        return cls(*setup, dataset, scored, earlier, provenance, inputs, broken, parents)

    @property
    def split(self) -> Split:
        return self.scored.split

    @property
    def code(self) -> dict[str, list[Path]]:
        """The source files of the user's classes, by setting."""
        return {plugin.setting: plugin.files for plugin in (*self.layers.values(), self.algorithm)}

    def check(self) -> None:
        """Refuse a folder that holds another run."""
        self.folder.check(self.settings, self.inputs, self.code)


def _settled(settings: TrainSettings, dataset: Dataset, folder: RunFolder, weights: Path | None) -> TrainSettings:
    """Return the settings with what follows from the images and the weights. A begun run keeps what it began with."""
    begun = folder.settings() if folder.record.exists() else None
    data, model = settings.data, settings.model
    if not begun:
        data = with_measured_range(dataset, data)
    elif not data.value_range:
        measured = begun.data.measured_range
        data = data.model_copy(update={"value_range": measured, "measured_range": measured})
    keeps_backbone = begun is not None and begun.model.backbone == model.backbone
    if not keeps_backbone and model.weights != "random":
        model = model.model_copy(update={"backbone": exact_name(model.backbone, weights)})
    return settings.model_copy(update={"data": data, "model": model})


def _require_known_sides(split: Split, earlier: Provenance) -> None:
    known = sorted(earlier.sites.intersection(split.train))
    if known and not earlier.complete and split.kind != "official":
        raise UserError(
            f"the earlier run did not record which images of {first_few(known)} it trained on, so validation could "
            "hold some. Give its dataset, as it was then, as --data.earlier, or name the validation images in "
            "a split column"
        )


def _require_effect(settings: TrainSettings, algorithm: Plugin, split: Split) -> None:
    """Refuse a run that would train as ERM does, under a name that says otherwise."""
    kind, name, model = algorithm.kind, algorithm.kind.__name__, settings.model
    give_target = "give it the target's images with --adaptation.target_share 1"
    if kind.needs_target and not split.unlabelled:
        raise UserError(f"algorithm: {name} learns from unlabelled images of a new site: {give_target}")
    has_target = bool(split.unlabelled or split.labelled)
    if kind.compares_domains and len(split.train) + (kind.uses_target and has_target) < 2:
        advice = f"Add a source, or {give_target}" if kind.uses_target else "Add a source"
        raise UserError(f"algorithm: {name} compares domains, and with one source it would train as ERM. {advice}")
    if kind.takes_inner_steps and (settings.processes > 1 or settings.trainer.accumulate > 1 or settings.optimizer.sam):
        raise UserError(f"algorithm: {name} takes steps of its own, so it needs one device, no accumulation and no SAM")

    if split.unlabelled and not split.labelled and settings.adaptation and not settings.adaptation.teacher:
        is_used = kind.uses_target or kind.__module__.partition(".")[0] != "sagnet_rp"
        is_used = is_used or model.sr.enabled or model.adversary.weight or settings.layers
        if not is_used and (model.freeze_norm or not has_batch_norm(model.backbone)):
            raise UserError(
                f"adaptation: nothing in {settings.method} would learn from the target's images, not even batch norm. "
                "Name a method that does, such as dann or sagnet, or leave the adaptation out"
            )


def _inputs(settings: TrainSettings, dataset: Dataset, plugins: list[Plugin], weights: Path | None) -> dict[str, str]:
    inputs = {"data": dataset.fingerprint, "pictures": dataset.contents} | stylizer_inputs(settings.data.augment)
    inputs |= {plugin.setting: plugin.identity() for plugin in plugins if plugin.kind is not ERM}
    if weights:
        inputs["weights"] = content_hashes([weights])[0]
    if settings.data.measured_range:
        inputs["value_range"] = "measured"
    if settings.average.kind == "swad":
        inputs["average"] = f"version {SWAD.version}"
    return inputs


def folder_name(text: str) -> str:
    """Return one component of a path, which is different for different texts."""
    safe = (letter if letter.isalnum() or letter in "-_+=,. " else quote(letter, safe="") for letter in text)
    return "".join(safe).replace("..", "%2E%2E")
