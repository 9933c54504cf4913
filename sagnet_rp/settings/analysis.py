"""Settings of `shape-bias`, `domain-gap` and `adversary-study`."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from sagnet_rp.settings.base import Seed, Settings, Several, UserPath
from sagnet_rp.settings.data import Columns

Readout = Literal["auto", "direct", "imagenet_head", "triplet"]
Side = Annotated[int, Field(ge=16)]

READOUT_NOTES = {
    "imagenet_head": "imagenet_head is an indirect measure: the original ImageNet classifier, on fine-tuned features.",
    "triplet": "triplet counts triplets of embeddings, and cannot be compared with a classifier's decisions.",
}


class InferenceSettings(Settings):
    """Where and how an analysis runs its models."""

    batch_size: PositiveInt = 16
    """Images in a forward pass."""
    device: str = "auto"
    """auto, cpu, cuda or cuda:N."""
    precision: Literal["float32", "bf16", "auto"] = "float32"
    """bf16 moves a few decisions; auto takes it where the hardware has it."""


class StimulusSettings(Settings):
    """What a model is shown, and how its answer is read."""

    stimuli: UserPath | None = None
    """A folder of <shape><n>-<texture><m> images, or `demo`. By default the published set is downloaded."""
    readout: Readout = "auto"
    """auto takes the first of the others that a model allows."""


class ShapeBiasSettings(InferenceSettings, StimulusSettings):
    """One comparison of models."""

    size: Side = 224
    """Side of the input, in pixels. Shape bias depends strongly on it."""
    classes: Several[str] = Field(default_factory=list)
    """Names of the outputs of a timm:NAME=FILE model, in order, where they are not ImageNet's 1,000."""
    out: UserPath = Path("runs/shape-bias")
    """Folder for the decisions, the figures and the plot."""


class ShapeBiasLogSettings(StimulusSettings):
    """Shape bias in TensorBoard, during training."""

    size: Side | None = None
    """Side of the input, in pixels; by default the training's."""
    every: PositiveInt = 200
    """Steps between measurements. The start and the end are measured too."""


class GapSettings(Settings):
    """The sample of each domain, and the SVM that tells two apart."""

    images: Annotated[int, Field(ge=2)] = 500
    """The most images taken from each domain."""
    folds: Annotated[int, Field(ge=2)] = 5
    """Folds of the cross-validation."""
    svm_c: PositiveFloat = 0.01
    """The SVM's C, on standardised features."""
    seed: Seed = 0
    """Seed of the sample and of the folds."""

    @model_validator(mode="after")
    def _check_folds(self) -> Self:
        if self.images < self.folds:
            raise ValueError(f"{self.images} images cannot fill {self.folds} folds")
        return self


class DomainSource(Settings):
    """A dataset whose domains are compared."""

    root: UserPath | None = None
    """A folder of <domain>/<class>/ images in any known layout, or a CSV. By default, the first run's dataset."""
    name: Literal["demo", "pacs", "office_home"] | None = None
    """The dataset to generate or download when no root is given."""
    columns: Columns = Columns()
    broken: Literal["refuse", "skip"] = "refuse"
    """skip leaves out the images that cannot be read whole."""


class DomainGapSettings(InferenceSettings, GapSettings):
    """One comparison of models."""

    data: DomainSource = DomainSource()
    folders: Several[UserPath] = Field(default_factory=list)
    """Two or more folders of images to compare, instead of a dataset's domains."""
    size: Side | None = None
    """Side of the input, in pixels. By default the models' own if they agree, and otherwise 224."""
    projection: Literal["pca", "tsne"] = "pca"
    """How the image of the features gets its two axes."""
    figure: Literal["pdf", "svg", "png"] = "pdf"
    """The format of that image's own figure, by class and by domain."""
    out: UserPath = Path("runs/domain-gap")
    """Folder for the figures and the image."""

    @model_validator(mode="after")
    def _check_folders(self) -> Self:
        if self.folders and (self.data.root or self.data.name):
            raise ValueError("give --folders or a dataset, not both")
        if len(self.folders) == 1:
            raise ValueError("--folders takes at least two folders")
        return self


class StudySettings(StimulusSettings):
    """What `adversary-study` varies, and how it measures."""

    weights: tuple[NonNegativeFloat, ...] = (0, 0.1, 1)
    """SagNet's adversarial weights; by default 0, 0.1 and 1."""
    size: Side | None = None
    """Side of the input in all measurements, in pixels; by default the training's."""
    images: Annotated[int, Field(ge=5)] = 500
    """The most images taken from each domain for its A-distances; by default 500."""
