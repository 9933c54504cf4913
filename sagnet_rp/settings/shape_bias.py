"""Settings of `shape-bias`, and of its callback in training."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from sagnet_rp.settings.base import Settings, Several, UserPath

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
    """A folder of <shape><n>-<texture><m> pictures, or `demo`. By default the published set is downloaded."""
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
