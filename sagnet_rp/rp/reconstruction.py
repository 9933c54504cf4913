"""From a matched projection back to features, by the cheapest route that gives the same answer.

The route depends on the settings and the shapes, never on what happens to be cached. A resumed run therefore repeats
the arithmetic of one that never stopped.
"""

from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from sagnet_rp.errors import UserError
from sagnet_rp.matching import EPS, Moments, as_rows, mean_and_variance
from sagnet_rp.rp.operators import Operator, product
from sagnet_rp.rp.solvers import fista, linear_map, omp, threshold_bound
from sagnet_rp.settings.rp import RPSettings


class Projection:
    """What `RandomProjection.project` returns. It can be indexed by image and detached, like a batch."""

    def __init__(self, features: Tensor, operator: Operator, draw: int, calls: int) -> None:
        self.features = features
        """x as it was given, `(B, C, H, W)` or `(B, C, N)`."""
        self.values = operator.apply(as_rows(features).to(operator.exact_dtype))
        """A x, `(B, C, M)`, in float32 or better."""
        self.operator = operator
        """A."""
        self.draw = draw
        """The draw that A belongs to."""
        self.calls = calls
        """How many calls A is expected to serve; 1 for a fresh matrix, which is not kept."""

    @cached_property
    def mean_and_variance(self) -> tuple[Tensor, Tensor]:
        """Those of each row of `values`, `(B, C, 1)`."""
        return mean_and_variance(self.values)

    @property
    def moments(self) -> Moments:
        mean, variance = self.mean_and_variance
        return mean, (variance + EPS).sqrt()

    def __getitem__(self, images: Tensor | slice) -> "Projection":
        return _Derived(self, lambda batch: batch[images])

    def detach(self) -> "Projection":
        return _Derived(self, Tensor.detach)


class _Derived(Projection):
    """Copies only what is asked for: shuffled statistics cost nothing, where shuffled features cost a pass each way."""

    def __init__(self, source: Projection, derive: Callable[[Tensor], Tensor]) -> None:
        self.operator, self.draw, self.calls = source.operator, source.draw, source.calls
        self._source, self._derive = source, derive

    @cached_property
    def features(self) -> Tensor:  # type: ignore[override]
        return self._derive(self._source.features)

    @cached_property
    def values(self) -> Tensor:  # type: ignore[override]
        return self._derive(self._source.values)

    @cached_property
    def mean_and_variance(self) -> tuple[Tensor, Tensor]:
        mean, variance = self._source.mean_and_variance
        return self._derive(mean), self._derive(variance)


def reconstruct(matched: Tensor, content: Projection, settings: RPSettings, training: bool) -> Tensor:
    """Equation 4: rows x, `(B, C, N)`, whose projection by the content's matrix is near `matched`, `(B, C, M)`."""
    operator = content.operator
    gain = warm_gain(matched, content) if settings.warm_start else None
    # Evaluation counts one image's rows, so that an image takes the same route in any batch.
    rows = content.calls * matched.shape[1] * (len(matched) if training else 1)

    if settings.solver == "omp" or is_linear(settings):
        return _solve_for_change(matched, content, gain, settings, rows)

    def iterate(images: Tensor | slice) -> Tensor:
        start = None if gain is None else gain[images] * as_rows(content.features[images])
        gram = gram_repays(operator, settings, rows)
        return fista(operator, matched[images], settings.penalty, settings.steps, start, gram=gram)

    if training:  # checking the bound below reads numbers from the device, which a training step must not do
        return iterate(slice(None))
    bound = threshold_bound(operator, settings.penalty, settings.steps)
    if bound >= settings.tolerance or not linear_map_repays(operator, settings, rows):
        return iterate(slice(None))
    result = _solve_for_change(matched, content, gain, settings, rows)
    rms = torch.linalg.vector_norm(result, dim=(1, 2)) / (result.shape[1] * result.shape[2]) ** 0.5
    faint = (bound > settings.tolerance * (rms - bound)).nonzero()[:, 0]
    return result.index_copy(0, faint, iterate(faint)) if len(faint) else result


def is_linear(settings: RPSettings) -> bool:
    """Whether the reconstruction is exactly a linear map."""
    return settings.solver == "linear" or (settings.solver == "fista" and settings.penalty == 0)


def warm_gain(matched: Tensor, content: Projection) -> Tensor:
    """g, the matched projection's standard deviation over the content's, `(B, C, 1)`; 1 for a flat channel."""
    flat = _is_flat(content)
    ratio = mean_and_variance(matched)[1] / torch.where(flat, 1, content.mean_and_variance[1])
    return torch.where(flat, 1, ratio.clamp(min=1e-30).sqrt())  # the root of 0 has no gradient


def has_shortcut(settings: RPSettings) -> bool:
    """Whether `renormalise` stands for matching moments and then reconstructing."""
    return settings.warm_start and settings.groups == 1 and is_linear(settings)


def renormalise(content: Projection, target: Moments, settings: RPSettings) -> Tensor:
    """The reconstruction of the content's projection p moved to the moments `target`, with no matrix product.

    The matched projection is g p + b for two numbers a row, and g is the warm start's gain. So the start g x
    leaves only the constant b to explain, and the result is g x + b r, where r is the reconstruction of all ones.
    """
    operator = content.operator

    def reconstruct_ones() -> Tensor:
        ones = torch.ones(1, 1, operator.shape[0], device=operator.device, dtype=operator.exact_dtype)
        return fista(operator, ones, 0, settings.steps)

    (mean, std), (new_mean, new_std) = content.moments, target
    gain = torch.where(_is_flat(content), 1, new_std / std)
    pattern = operator.constant(("ones", settings.steps), reconstruct_ones)
    return (as_rows(content.features) * gain).addcmul_(new_mean - gain * mean, pattern)


def _is_flat(content: Projection) -> Tensor:
    """Rows whose spread is no more than rounding."""
    mean, variance = content.mean_and_variance
    return variance <= (1e-6 * mean.abs() + 1e-9).square()


def linear_map_repays(operator: Operator, settings: RPSettings, rows: int) -> bool:
    """Whether precomputing FISTA's linear map takes fewer multiply-adds than it saves on `rows` rows."""
    m, n = operator.shape
    saving = (2 * settings.steps - 1) * operator.cost - m * n
    return _fits(m * n, settings) and rows * saving > (settings.steps - 1) * m**3 + 2 * m * m * n


def gram_repays(operator: Operator, settings: RPSettings, rows: int) -> bool:
    """Whether precomputing A^T A takes fewer multiply-adds than it saves on `rows` rows."""
    m, n = operator.shape
    if operator.dtype == torch.bfloat16:
        return False  # rounded, A^T A has negative eigenvalues, along which the steps diverge
    if settings.solver == "omp":
        saving = _atoms(settings, n) * (4 * operator.cost - n * n)
    else:
        saving = (settings.steps - 1) * (2 * operator.cost - n * n)
    return _fits(n * n, settings) and rows * saving > m * n * n


def _solve_for_change(
    matched: Tensor, content: Projection, gain: Tensor | None, settings: RPSettings, rows: int
) -> Tensor:
    """The start, plus a solution from zero for what its projection leaves unexplained."""
    solve = _pursue if settings.solver == "omp" else _solve_linear
    if gain is None:
        return solve(content.operator, matched, settings, rows)
    change = solve(content.operator, torch.addcmul(matched, gain, content.values, value=-1), settings, rows)
    return torch.addcmul(change, gain, as_rows(content.features))


def _solve_linear(operator: Operator, y: Tensor, settings: RPSettings, rows: int) -> Tensor:
    steps = settings.steps
    if linear_map_repays(operator, settings, rows):
        return product(y, operator.constant(("linear", steps), lambda: linear_map(operator, steps).to(operator.dtype)))
    return fista(operator, y, 0, steps, gram=gram_repays(operator, settings, rows))


def _pursue(operator: Operator, y: Tensor, settings: RPSettings, rows: int) -> Tensor:
    if y.requires_grad:
        raise UserError("rp.solver 'omp' has no gradient: train with 'fista' or 'linear', or use torch.no_grad()")
    return omp(operator, y, _atoms(settings, operator.shape[1]), gram=gram_repays(operator, settings, rows))


def _atoms(settings: RPSettings, size: int) -> int:
    return max(1, round(settings.sparsity * size))


def _fits(entries: int, settings: RPSettings) -> bool:
    return 4 * entries <= settings.matrix_limit_gb * 1e9
