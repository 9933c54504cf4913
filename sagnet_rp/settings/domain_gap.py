"""Settings of `domain-gap`."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, model_validator

from sagnet_rp.settings.base import Settings, Several, UserPath
from sagnet_rp.settings.data import Columns
from sagnet_rp.settings.shape_bias import InferenceSettings, Side, StimulusSettings


class ProbeSettings(Settings):
    """The sample of each domain, and the SVM that tells two apart."""

    images: Annotated[int, Field(ge=2)] = 500
    """The most images taken from each domain."""
    folds: Annotated[int, Field(ge=2)] = 5
    """Folds of the cross-validation."""
    svm_c: PositiveFloat = 0.01
    """The SVM's C, on standardised features."""
    seed: NonNegativeInt = 0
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
    """skip leaves out the pictures that cannot be read whole."""


class DomainGapSettings(InferenceSettings, ProbeSettings):
    """One comparison of models."""

    data: DomainSource = DomainSource()
    folders: Several[UserPath] = Field(default_factory=list)
    """Two or more folders of pictures to compare, instead of a dataset's domains."""
    size: Side | None = None
    """Side of the input, in pixels. By default the models' own if they agree, and otherwise 224."""
    projection: Literal["pca", "tsne"] = "pca"
    """How the picture of the features gets its two axes."""
    out: UserPath = Path("runs/domain-gap")
    """Folder for the figures and the picture."""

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
