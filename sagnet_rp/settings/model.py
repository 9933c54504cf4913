"""Settings of the network and its losses."""

from typing import Annotated, Literal

from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from sagnet_rp.settings.base import Settings, Several, Share
from sagnet_rp.settings.rp import TrainingRP

MatcherName = Literal["adain", "efdm", "rms"]


class RandomizationSettings(Settings):
    enabled: bool = True
    """Off, the head gets the features as they are."""
    matcher: MatcherName = "adain"
    """What counts as style. adain: mean and deviation. efdm: the whole distribution. rms: the scale alone."""
    rp: TrainingRP = None
    """Match between random projections: a preset's name, or none."""
    rp_share: Share = 1.0
    """Probability that an image goes through the projection rather than the bare matcher."""
    tokens: Literal["all", "patches"] = "all"
    """Which of a ViT's tokens take part. patches leaves out the class and register tokens."""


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
    every: PositiveInt = 1
    """Run the style branch on every so many steps only. Above 1 it is cheaper, and no longer the paper's method."""


class ProbeSettings(Settings):
    penalties: list[PositiveFloat] = Field(default=[0.01, 0.1, 1.0, 10.0, 100.0], min_length=1)
    """How firmly the classifier is held near its start. Leaving one source out chooses among several."""
    head: Literal["logistic", "discriminant"] = "logistic"
    """Logistic regression, or linear discriminant analysis, which has no penalty and learns more from views."""

    @model_validator(mode="before")
    @classmethod
    def _refuse_views(cls, given: object) -> object:
        if isinstance(given, dict) and "views" in given:
            raise ValueError("there is no setting views here. data.views gives a probe several views of each image")
        return given

    @field_validator("penalties", mode="before")
    @classmethod
    def _one_is_a_list(cls, given: object) -> object:
        return [given] if isinstance(given, str | int | float) else given


class TextSettings(Settings):
    enabled: bool = False
    """Start the classifier from the class names, through CLIP's text tower."""
    prompts: Several[str] = Field(default=["a photo of a {}."], min_length=1)
    """Sentences with {} for the name. A class starts from their mean."""
    names: dict[str, str] = Field(default_factory=dict)
    """Plainer names for classes, each set as --model.text.names.CLASS 'its name'."""
    tower: str | None = None
    """open_clip's MODEL:TAG or MODEL:FILE; by default the one that the backbone came from."""
    hold: NonNegativeFloat = 0.0
    """Outside a probe, the penalty that holds the classifier near its start, in the unit of model.probe.penalties."""

    @field_validator("prompts")
    @classmethod
    def _have_a_place(cls, prompts: list[str]) -> list[str]:
        for prompt in prompts:
            if "{}" not in prompt:
                raise ValueError(f"{prompt!r} has no {{}} to put the name in")
        return prompts


class LoraSettings(Settings):
    rank: PositiveInt = 8
    """Rank of each layer's change."""
    alpha: PositiveFloat = 16.0
    """The change is scaled by alpha / rank."""
    targets: Several[str] = Field(default_factory=list)
    """Endings of the names of the layers to change, such as qkv; by default all linear layers and convolutions."""
    probe_first: bool = True
    """Start the classifier from a probe, as lp_ft does."""


class ModelSettings(Settings):
    backbone: str = "resnet18.tv_in1k"
    """A timm name, alexnet, or open_clip's MODEL:TAG."""
    weights: str = "pretrained"
    """pretrained (downloaded once), random, a local file, or a run or an export to continue from."""
    tuning: Literal["full", "zero_shot", "probe", "lp_ft", "lora"] = "full"
    """What learns. full: all. zero_shot: nothing. probe: the classifier alone. lp_ft: a probe, then all.
    lora: low-rank changes."""
    blend: Share = 0.0
    """The share of the starting weights in the saved ones."""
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
    probe: ProbeSettings = ProbeSettings()
    text: TextSettings = TextSettings()
    lora: LoraSettings = LoraSettings()

    @property
    def is_frozen(self) -> bool:
        return self.tuning in ("zero_shot", "probe")

    @property
    def has_frozen_norm(self) -> bool:
        """Whether batch norm keeps its pretrained statistics."""
        return self.is_frozen or self.freeze_norm

    @property
    def starts_with_probe(self) -> bool:
        return self.tuning in ("probe", "lp_ft") or (self.tuning == "lora" and self.lora.probe_first)

    @property
    def starts_from_file(self) -> bool:
        return self.weights not in ("pretrained", "random")
