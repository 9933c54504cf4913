"""The module that SR, CR and stylization share, with the paper's groups (section 3.2) and kurtosis (appendix A.8)."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import torch
from pydantic import ValidationError
from torch import Tensor, nn
from torch.utils.module_tracker import ModuleTracker

from sagnet_rp.errors import UserError
from sagnet_rp.matching import TAKE_STYLE_MOMENTS, Matcher, MomentMatcher, adain, as_rows, check_pair
from sagnet_rp.rp.matrices import DrawAhead, OperatorCache, check_size, draw_operator, seeded_generator
from sagnet_rp.rp.operators import Operator
from sagnet_rp.rp.reconstruction import Projection, has_shortcut, reconstruct, renormalise
from sagnet_rp.settings.rp import RPSettings


def match_groups(matcher: Callable[..., Tensor], groups: int, *projections: Tensor) -> Tensor:
    """`matcher` on each of `groups` contiguous parts of some `(B, C, M)` projections, whose M may differ.

    The last part takes the remainder. The matcher sees the parts as further channels, `(B, C * parts, length)`, and
    the result has the first projection's shape.
    """
    lengths = [rows.shape[-1] for rows in projections]
    if not 1 <= groups <= min(lengths):
        raise UserError(f"a projection of {min(lengths)} entries cannot be split into {groups} groups")
    if groups == 1:
        return matcher(*projections)

    channels = projections[0].shape[1]
    projections = tuple(rows.expand(-1, channels, -1) for rows in projections)
    if not any(length % groups for length in lengths):
        return _match_equal_parts(matcher, groups, projections)
    cuts = [length // groups * (groups - 1) for length in lengths]
    heads = tuple(rows[..., :cut] for rows, cut in zip(projections, cuts, strict=True))
    tails = tuple(rows[..., cut:] for rows, cut in zip(projections, cuts, strict=True))
    return torch.cat([_match_equal_parts(matcher, groups - 1, heads), matcher(*tails)], dim=-1)


def _match_equal_parts(matcher: Callable[..., Tensor], parts: int, projections: tuple[Tensor, ...]) -> Tensor:
    stacked = (rows.unflatten(2, (parts, -1)).flatten(1, 2) for rows in projections)
    return matcher(*stacked).reshape(projections[0].shape)


def kurtosis(features: Tensor) -> Tensor:
    """E((x - mu) / sigma)^4 of each channel: `(B, C, H, W)` or `(B, C, N)` to `(B, C)`.

    A Gaussian has 3, and sparser channels more. A flat channel has none and gives NaN: summarise with `nanmedian`.
    """
    rows = as_rows(features)
    centred = rows - rows.mean(-1, keepdim=True)
    squares = (centred / centred.abs().amax(-1, keepdim=True)).square()  # scaled, so that no fourth power overflows
    flat = rows.amax(-1) == rows.amin(-1)
    return torch.where(flat, torch.nan, squares.square().mean(-1) / squares.mean(-1).square())


class RandomProjection(nn.Module):
    """Style transfer between random projections: `reconstruct(match(project(content), project(style)))`.

    A matrix is a pure function of `seed`, an integer `draw` and the features' size; the global generator is never
    used. Without a `draw`, evaluation mode takes draw 0, and training mode counts its calls, in the state dict.
    Dense products run in bf16 under bf16 autocast or for bf16 features, and all else in float32 or better.
    """

    def __init__(self, settings: RPSettings | None = None, seed: int = 0) -> None:
        super().__init__()
        self.settings = settings or RPSettings()
        self.seed = seed
        self.cache = OperatorCache(self.settings.cache_gb * 1e9)
        self._next_draw = 0
        self._ahead = {"content": DrawAhead(), "style": DrawAhead()}

    @classmethod
    def preset(cls, name: str, seed: int = 0, **overrides: Any) -> Self:
        """The preset `name`, with any `RPSettings` changed."""
        try:
            return cls(RPSettings.model_validate({"preset": name, **overrides}), seed)
        except ValidationError as error:
            problems = (" ".join([*map(str, problem["loc"]), problem["msg"]]) for problem in error.errors())
            raise UserError(f"bad RP settings: {'; '.join(problems)}") from None

    def forward(
        self,
        content: Tensor | Projection,
        style: Tensor | Projection,
        matcher: Matcher = adain,
        draw: int | None = None,
    ) -> Tensor:
        """`content` with the statistics that `matcher` takes from `style`, in the content's shape and dtype.

        Both are `(B, C, H, W)` or `(B, C, N)`, of any sizes, or results of `project`. The matcher gets
        `(B, rows, length)`, and must match over the last axis.
        """
        if isinstance(style, Tensor):
            check_size(self.settings, _size(style))
        if isinstance(content, Tensor):
            content = self.project(content, draw)
        if isinstance(style, Tensor):
            style = self.project(style, like=content)
        matcher = TAKE_STYLE_MOMENTS if matcher is adain else matcher
        if isinstance(matcher, MomentMatcher) and has_shortcut(self.settings):
            check_pair(content.moments[0], style.moments[0])
            target = matcher.target(content.moments, style.moments)
            del style
            return _as_features(renormalise(content, target, self.settings), content)

        check_pair(content.values, style.values)
        matched = match_groups(matcher, self.settings.groups, content.values, style.values)
        del style  # as large as the features, and the reconstruction is where memory peaks
        return self.reconstruct(matched, content)

    def project(self, features: Tensor, draw: int | None = None, *, like: Projection | None = None) -> Projection:
        """Equation 1: A x for each channel.

        With `like`, the content's projection, these are style features: they get its matrix if the sizes agree and
        `shared` is set, and otherwise their own with the same gain.
        """
        size = _size(features)
        if like is None:
            draw, calls = self._choose_draw(draw, size)
            operator = self._operator(features, draw, content_size=None)
        else:
            draw, calls, operator = like.draw, like.calls, like.operator
            if size != operator.shape[1] or not self.settings.shared:
                operator = self._operator(features, draw, content_size=operator.shape[1])
        return Projection(features, operator, draw, calls)

    def reconstruct(self, matched: Tensor, content: Projection) -> Tensor:
        """Equation 4: features like the content's, whose projection is near `matched`, `(B, C, M)`."""
        if matched.shape != content.values.shape:
            raise UserError(
                f"the matched projection has shape {tuple(matched.shape)}, not the content projection's "
                f"{tuple(content.values.shape)}"
            )
        rows = reconstruct(matched.to(content.values.dtype), content, self.settings, self.training)
        self.cache.trim()
        return _as_features(rows, content)

    @torch.no_grad()
    def kurtosis(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Each channel's kurtosis before and after projection, both `(B, C)`, and NaN for a flat channel."""
        return kurtosis(features), kurtosis(self.project(features, draw=0).values)

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self._next_draw)

    def set_extra_state(self, state: Tensor) -> None:
        self._next_draw = int(state)

    def extra_repr(self) -> str:
        changed = self.settings.model_dump(exclude_defaults=True) | {"seed": self.seed}
        return ", ".join(f"{name}={value!r}" for name, value in changed.items())

    def _choose_draw(self, draw: int | None, size: int) -> tuple[int, int]:
        """Which matrix a call takes, and how many calls that matrix can be expected to serve."""
        settings = self.settings
        if draw is None and self.training:
            if ModuleTracker().is_bw:
                raise UserError(
                    "activation checkpointing repeats this call, and a new matrix would give a wrong gradient: "
                    "name the draw, as in rp(content, style, draw=step)"
                )
            draw, self._next_draw = self._next_draw, self._next_draw + 1
        draw = draw or 0
        if settings.bank:
            draw %= settings.bank
        kept = settings.bank if self.training else 1
        has_room = 2 * kept * settings.matrix_bytes(size) <= self.cache.limit  # twice, for what is precomputed
        return draw, settings.reuse if kept and has_room else 1

    def _operator(self, features: Tensor, draw: int, content_size: int | None) -> Operator:
        """The content's matrix, or given the content's size, the style's."""
        size, device, dtype = _size(features), features.device, _product_dtype(features, self.settings)
        settings, seed = self.settings, self.seed
        kind = (settings, seed, size, content_size, dtype)

        def draw_on(device: torch.device, number: int) -> Operator:
            generator = seeded_generator(seed, number, for_style=content_size is not None)
            with torch.inference_mode(False):  # a kept matrix may later serve a call that needs gradients
                return draw_operator(settings, size, content_size or size, generator, device, dtype)

        if settings.bank or not self.training:
            return self.cache.get((kind, draw, device), lambda: draw_on(device, draw))
        if features.is_cpu:  # a thread would only take a core from the step
            return draw_on(device, draw)
        ahead = self._ahead["content" if content_size is None else "style"]
        return ahead.get(kind, draw, partial(draw_on, torch.device("cpu"))).to(device)


def _as_features(rows: Tensor, content: Projection) -> Tensor:
    """Rows in the content's shape, dtype and memory format."""
    features = rows.reshape(content.features.shape).to(content.features.dtype)
    if features.ndim == 4 and content.features.is_contiguous(memory_format=torch.channels_last):
        return features.contiguous(memory_format=torch.channels_last)
    return features.contiguous()


def _size(features: Tensor) -> int:
    if features.ndim not in (3, 4) or not features.is_floating_point() or 0 in features.shape[1:]:
        raise UserError(
            "random projection takes floating-point features (B, C, H, W) or (B, C, N) with at least one entry; "
            f"got {features.dtype} of shape {tuple(features.shape)}"
        )
    return features.shape[2:].numel()


def _product_dtype(features: Tensor, settings: RPSettings) -> torch.dtype:
    """Never float16: a sum over thousands of entries overflows it. OMP's least squares need float32."""
    if features.dtype == torch.float64:
        return torch.float64
    device = features.device.type
    wanted = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else features.dtype
    return torch.bfloat16 if wanted == torch.bfloat16 and settings.solver != "omp" else torch.float32
