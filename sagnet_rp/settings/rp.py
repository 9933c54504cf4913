"""Settings of random projection, and its presets."""

from typing import Annotated, Any, Literal, get_args

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from sagnet_rp.settings.base import Settings

Preset = Literal["paper", "adain", "efdm", "adaattn", "styleid", "fast"]
Matrix = Literal["gaussian", "binary", "bipolar", "ternary", "fourier"]

PRESETS: dict[str, dict[str, Any]] = {
    "paper": {},
    "adain": {"unit_rows": True, "rate": 1.0, "steps": 50, "shared": False},
    "efdm": {"unit_rows": True, "penalty": 0.05, "steps": 50, "shared": False},
    "adaattn": {"matrix": "binary", "unit_rows": True, "rate": 1.0, "groups": 256, "penalty": 0.05, "steps": 43},
    "styleid": {"unit_rows": True, "rate": 1.0, "penalty": 0.0, "steps": 200, "shared": False},
    "fast": {"matrix": "fourier", "unit_rows": True, "penalty": 0.0, "steps": 1, "warm_start": True},
}
"""What each preset changes from the defaults, which are the paper's text."""


class RPSettings(Settings):
    """Random projection: a preset, and whatever should differ from it."""

    preset: Preset = "paper"
    """paper: its text. adain, efdm, adaattn, styleid: its released code. fast: Fourier, for any image size."""
    matrix: Matrix = "gaussian"
    """Entries: Gaussian, {0,1}, {-1,1} or {-1,0,1}. fourier is random signs and an FFT, and stores no matrix."""
    unit_rows: bool = False
    """Scale the matrix's rows to unit length."""
    rate: Annotated[float, Field(gt=0, le=1)] = 0.8
    """Entries of a projection over entries of a channel, M / N."""
    groups: PositiveInt = 1
    """Contiguous parts of a projection that are matched apart; the last takes the remainder."""
    shared: bool = True
    """Content and style of one size share a matrix."""
    solver: Literal["fista", "linear", "omp"] = "fista"
    """linear is FISTA without the penalty, which can be precomputed. omp has no gradient."""
    penalty: NonNegativeFloat = 0.5
    """lambda, the weight of the L1 norm in the reconstruction."""
    steps: PositiveInt = 10
    """FISTA steps."""
    sparsity: Annotated[float, Field(gt=0, le=1)] = 0.1
    """Share of a channel's entries that OMP may make non-zero."""
    warm_start: bool = False
    """Start the reconstruction from the rescaled content instead of zero."""
    bank: NonNegativeInt = 0
    """Training draws from this many fixed projections; 0 draws a fresh one every time."""
    reuse: PositiveInt = 8
    """Calls that a kept projection is expected to serve, which decides what is worth precomputing."""
    tolerance: Annotated[float, Field(ge=0, lt=1)] = 0.01
    """Evaluation may drop the penalty for an image where the relative error is provably below this; 0 never does."""
    matrix_limit_gb: PositiveFloat = 1.5
    """A larger matrix is refused."""
    cache_gb: NonNegativeFloat = 4.0
    """Memory for kept matrices and their precomputed constants."""

    @model_validator(mode="before")
    @classmethod
    def _fill_from_preset(cls, given: Any) -> Any:
        given = {"preset": given} if isinstance(given, str) else given
        if not isinstance(given, dict):
            return given
        preset = given.get("preset", "paper")
        if preset not in get_args(Preset):
            raise ValueError(f"unknown RP preset {preset!r}; choose from {', '.join(PRESETS)}")
        return PRESETS[preset] | given

    @property
    def non_negative(self) -> bool:
        """Whether the matrix has no negative entry, so that a projection keeps a channel's mean."""
        return self.matrix == "binary"

    def measurements(self, size: int) -> int:
        """Return M = floor(rate N) for channels of `size` entries, and at least 1."""
        return max(1, int(self.rate * size + 1e-9))  # 0.29 * 100 is 28.999... in floating point

    def matrix_bytes(self, size: int) -> int:
        """Return the memory of one matrix for channels of `size` entries."""
        rows = self.measurements(size)
        if self.matrix == "fourier":
            return 16 * size
        if self.matrix == "binary":
            return 24 * size * round(rows**0.5)  # indices for both directions, and the sort that builds them
        return 4 * rows * size

    def fits(self, size: int) -> bool:
        """Whether channels of `size` entries (H x W) can be projected within `matrix_limit_gb`."""
        return self.matrix == "fourier" or self.matrix_bytes(size) <= self.matrix_limit_gb * 1e9


def _fast_unless_named(given: Any) -> Any:
    return {"preset": "fast"} | given if isinstance(given, dict) else given


TrainingRP = Annotated[RPSettings | None, BeforeValidator(_fast_unless_named)]
"""In training, single settings change the `fast` preset, since `paper` has the lowest accuracy there."""
