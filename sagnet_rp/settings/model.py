"""Settings of the network and its losses."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from sagnet_rp.settings.base import Settings, Share
from sagnet_rp.settings.rp import RPSettings

MatcherName = Literal["adain", "efdm", "rms"]


class RandomizationSettings(Settings):
    enabled: bool = True
    """Off, the head gets the features as they are."""
    matcher: MatcherName = "adain"
    """What counts as style. adain: mean and deviation. efdm: the whole distribution. rms: the scale alone."""
    rp: RPSettings | None = None
    """Match between random projections: a preset's name, or none."""
    rp_share: Share = 1.0
    """Probability that an image goes through the projection rather than the bare matcher."""


class StyleRandomizationSettings(RandomizationSettings):
    interpolate: Literal["std", "variance"] = "std"
    """What adain blends beside the mean: the paper's deviation, or the variance of its authors' code."""


class AdversarySettings(Settings):
    weight: NonNegativeFloat = 0.1
    """Weight of the adversarial loss. With 0 there is no style head."""
    clip: PositiveFloat | None = 0.1
    """Largest norm of the adversarial gradient, or none."""
    parameters: Literal["norm", "all"] = "norm"
    """What it trains in the extractor: the norm layers' scales and shifts, or everything."""


class ModelSettings(Settings):
    backbone: str = "resnet18.tv_in1k"
    """A timm name, or alexnet."""
    weights: str = "pretrained"
    """pretrained (downloaded once), random, or a local file."""
    stride: PositiveInt | None = None
    """Where the extractor ends: a CNN's stride (by default 8), or a ViT's block (by default a quarter of them)."""
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.5
    """Dropout before each classifier."""
    freeze_norm: bool = False
    """Keep batch norm's pretrained statistics."""
    label_smoothing: Share = 0.0
    """Label smoothing of the content loss."""
    sr: StyleRandomizationSettings = StyleRandomizationSettings()
    cr: RandomizationSettings = RandomizationSettings()
    adversary: AdversarySettings = AdversarySettings()
