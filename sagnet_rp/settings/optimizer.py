"""Settings of how the weights move."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

from sagnet_rp.settings.base import Settings

Fraction = Annotated[float, Field(ge=0, lt=1)]


class OptimizerSettings(Settings):
    name: Literal["sgd", "adamw", "adam"] = "sgd"
    """The optimizer. adam adds the weight decay to the gradient, as DomainBed does."""
    lr: PositiveFloat = 0.004
    """Peak learning rate."""
    classifier_lr_factor: PositiveFloat = 1.0
    """The classifiers, which start from nothing, learn this many times faster."""
    momentum: Fraction = 0.9
    """SGD's momentum, or Adam's first beta."""
    weight_decay: NonNegativeFloat = 1e-4
    """Weight decay."""
    decay_norms: bool = True
    """Off, there is no weight decay on norm layers, biases, a ViT's tokens and its position embedding."""
    layer_decay: Annotated[float, Field(gt=0, le=1)] = 1.0
    """Each block of the backbone learns at this share of the next one's rate."""
    warmup_steps: NonNegativeInt = 0
    """Steps over which the learning rate rises."""
    schedule: Literal["cosine", "constant"] = "cosine"
    """How the learning rate falls."""
    clip: PositiveFloat | None = None
    """Largest norm of the whole gradient, or none."""
    sam: NonNegativeFloat = 0.0
    """The radius of sharpness-aware minimisation, usually 0.05. It doubles a step's cost; 0 turns it off."""
