"""Settings of `stylize`, `style-grid` and `style-metrics`."""

from collections.abc import Iterable
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from sagnet_rp.settings.base import Seed, Settings, Several, Share, UserPath
from sagnet_rp.settings.loading import validate
from sagnet_rp.settings.rp import RPSettings

MAX_MEGAPIXELS = {"adain": 50.0, "efdm": 50.0, "adaattn": 16.0, "styleid": 1.1}
MAX_OPTIMISED_MEGAPIXELS = 1.1
"""A step keeps the whole encoder's activations, and cannot run in tiles."""
COMPARISONS = {
    "rp": "with and without RP (the paper's figure 5)",
    "presets": "no RP, and the paper, released and fast presets",
    "matrices": "the four matrices (figure 3)",
    "rate-groups": "rate against groups (figure 4)",
    "solvers": "FISTA against OMP (figure 14)",
}
MATRICES = {"binary": "{0, 1}", "ternary": "{-1, 0, 1}", "bipolar": "{-1, 1}", "gaussian": "Gaussian"}
RATES = (1.0, 0.8, 0.6, 0.4, 0.2)
GROUPS = (1, 16, 64, 256)

Variants = dict[str, RPSettings | None]
"""One row of a grid, by caption."""


class StyleIDSettings(Settings):
    """StyleID's own settings. The defaults are its paper's."""

    model: str = "CompVis/stable-diffusion-v1-4"
    """Stable Diffusion 1.x or 2.x in the diffusers layout: a hub name or a folder."""
    steps: PositiveInt = 50
    """DDIM steps, in each direction."""
    layers: tuple[NonNegativeInt, ...] = Field(default=(6, 7, 8, 9, 10, 11), min_length=1)
    """The UNet decoder's self-attention layers that take the style."""
    gamma: Share = 0.75
    """Share of the content's queries. Less gives a stronger style."""
    temperature: PositiveFloat = 1.5
    """Multiplies the attention logits."""


class StylizeSettings(Settings):
    """How images are stylized."""

    method: Literal["adain", "efdm", "adaattn", "styleid"] = "adain"
    """The style transfer method."""
    steps: NonNegativeInt = 0
    """Optimise the pixels for this many steps, such as 15: from the content, or from the image of a given decoder."""
    rp: RPSettings | None = None
    """Random projection: none, or a preset. By default fast, or none with steps; adaattn and styleid take their own."""
    rp_may_yield: bool = False
    """Whether RP may give way where its matrix does not fit. It is true when no RP setting was given."""
    strength: Share = 1.0
    """0 rebuilds the content, and 1 is the full style."""
    style_weights: Several[NonNegativeFloat] = Field(default_factory=list)
    """Blend the styles into one image, with these weights."""
    preserve_color: bool = False
    """Keep the content's colours."""
    seed: Seed = 0
    """Decides RP's matrices, the random styles, the noise that steps start from, and the positions AdaAttN samples."""
    size: PositiveInt | None = None
    """Resize the content's shorter side to this. By default it keeps its size."""
    style_size: PositiveInt | None = None
    """Resize the style's shorter side to this. By default it follows size."""
    max_megapixels: PositiveFloat | None = None
    """An image that is larger, once resized, is refused. By default 50; adaattn 16; styleid and steps 1.1."""
    encoder: UserPath | None = None
    """vgg_normalised.pth, which is downloaded by default. With steps and no decoder, also timm:vgg16.tv_in1k."""
    decoder: UserPath | None = None
    """A decoder's file or run, or AdaAttN's folder. By default AdaIN's public one is downloaded, or none with steps."""
    styleid: StyleIDSettings = StyleIDSettings()
    device: str = "auto"
    """auto, cpu, cuda or cuda:N."""
    precision: Literal["auto", "bf16", "float32"] = "auto"
    """auto takes bf16 where the hardware has it."""

    @model_validator(mode="before")
    @classmethod
    def _default_preset(cls, given: Any) -> Any:
        if not isinstance(given, dict) or not isinstance(rp := given.get("rp", {}), dict):
            return given
        if not rp and _has_steps(given):
            return given | {"rp": None}
        method = given.get("method", "adain")
        preset = method if method in ("adaattn", "styleid") else "fast"
        return {"rp_may_yield": not rp} | given | {"rp": {"preset": preset} | rp}

    @model_validator(mode="before")
    @classmethod
    def _no_decoder_needs_steps(cls, given: Any) -> Any:
        asked = isinstance(given, dict) and given.get("decoder") == "none"
        if asked and given.get("method", "adain") in ("adain", "efdm") and not _has_steps(given):
            raise ValueError("--decoder none needs --steps, such as --steps 15. Leave it out for the public decoder")
        return given

    @model_validator(mode="after")
    def _check_parts(self) -> Self:
        if self.steps and self.method not in ("adain", "efdm"):
            own = " StyleID's own are --styleid.steps" if self.method == "styleid" else ""
            raise ValueError(f"--steps optimises the pixels for adain and efdm, not for {self.method}.{own}")
        if self.method == "adaattn" and self.rp and not self.rp.non_negative:
            raise ValueError(
                f"AdaAttN needs a non-negative RP matrix, and the {self.rp.matrix} matrix would lose the content. "
                "Use --rp adaattn, --rp.matrix binary or --rp none"
            )
        if self.style_weights and not sum(self.style_weights):
            raise ValueError("style_weights are all zero")
        if self.method == "styleid" and (self.encoder or self.decoder):
            raise ValueError("StyleID takes no --encoder or --decoder: its weights are --styleid.model")
        return self

    @property
    def pixel_limit(self) -> float:
        return 1e6 * (self.max_megapixels or (MAX_OPTIMISED_MEGAPIXELS if self.steps else MAX_MEGAPIXELS[self.method]))


def _has_steps(given: dict[str, Any]) -> bool:
    """Whether these settings ask for steps. They are not yet validated, so a flag's value is still text."""
    return str(given.get("steps", 0)) != "0"


def variants(comparison: str, settings: StylizeSettings) -> list[Variants]:
    """Return the rows that one content and style get. They differ from `settings.rp` only in what is compared."""
    base = settings.rp or RPSettings.model_validate(settings.method)
    if settings.rp_may_yield and comparison != "rp":  # the paper's figures vary its authors' preset
        base = RPSettings.model_validate(settings.method)

    def changed(**changes: Any) -> RPSettings:
        return validate(RPSettings, base.model_dump() | changes)

    rows: dict[str, list[Variants]] = {
        "rp": [{"no RP": None, f"RP ({base.preset})": base}],
        "presets": [{"no RP": None} | _presets(["paper", settings.method, "fast"])],
        "matrices": [{caption: changed(matrix=name) for name, caption in MATRICES.items()}],
        "rate-groups": [{f"rate {r:g}, groups {g}": changed(rate=r, groups=g) for r in RATES} for g in GROUPS],
        "solvers": [{"FISTA": changed(solver="fista"), "OMP": changed(solver="omp")}],
    }
    for row in rows[comparison]:
        for rp in row.values():  # AdaAttN refuses most matrices, and should do so before any work
            validate(StylizeSettings, {"method": settings.method, "rp": rp})
    return rows[comparison]


def _presets(names: Iterable[str]) -> Variants:
    return {f"RP ({name})": RPSettings.model_validate(name) for name in names}


class StyleMetricSettings(Settings):
    """Which scores to take, with which networks."""

    artfid: bool = False
    """Add LPIPS, FID and ArtFID, and download the networks that are not given."""
    encoder: UserPath | None = None
    """vgg_normalised.pth, for the content and style distances. By default it is downloaded."""
    alexnet: UserPath | None = None
    """torchvision's AlexNet weights. Giving them adds LPIPS."""
    inception: UserPath | None = None
    """art_inception.pth. Giving it adds FID."""
    size: PositiveInt | None = None
    """Resize every image's shorter side to this. By default they keep their sizes."""
    max_megapixels: PositiveFloat = 4.5
    """An image that is larger, once resized, is refused."""
    device: str = "auto"
    """auto, cpu, cuda or cuda:N."""
