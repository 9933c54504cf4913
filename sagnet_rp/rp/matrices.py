"""Drawing and keeping the random matrices. Draws are made on the host, so a seed gives one matrix on every device."""

import math
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import scipy.sparse
import scipy.sparse.linalg
import torch

from sagnet_rp.errors import UserError
from sagnet_rp.rp.operators import DenseOperator, FourierOperator, Operator, SparseOperator
from sagnet_rp.settings.rp import RPSettings

ASYMPTOTIC_ROWS = 2048
"""From this many rows on, the closed form for a zero-mean matrix's L is right to about 1%."""


def seeded_generator(seed: int, draw: int, for_style: bool) -> np.random.Generator:
    """The stream that one matrix is drawn from."""
    return np.random.default_rng(np.random.SeedSequence(seed % 2**64, spawn_key=(int(for_style), draw % 2**64)))


def draw_operator(
    settings: RPSettings,
    size: int,
    content_size: int,
    generator: np.random.Generator,
    device: torch.device,
    dtype: torch.dtype,
) -> Operator:
    """A matrix for channels of `size` entries, with the gain that it would have for `content_size` entries."""
    check_size(settings, size)
    rows = settings.measurements(size)
    if settings.matrix == "fourier":
        signs, flips = (torch.from_numpy(generator.choice([-1.0, 1.0], count)) for count in (size, rows))
        return FourierOperator(signs, torch.from_numpy(generator.permutation(size)[:rows]), flips, device, dtype)
    if settings.matrix == "binary":
        return _draw_binary(settings, size, content_size, generator, device, dtype)

    matrix = torch.from_numpy(_zero_mean_entries(settings.matrix, (rows, size), generator))
    if settings.unit_rows:
        matrix /= torch.linalg.vector_norm(matrix, dim=1, keepdim=True).clamp(min=1e-12)
    elif size != content_size:
        matrix *= math.sqrt(content_size / size)
    return DenseOperator(matrix, _zero_mean_lipschitz(matrix.numpy()), device, dtype)


def check_size(settings: RPSettings, size: int) -> None:
    """Refuse channels that are too large for the matrix, or too small for the groups."""
    if not settings.fits(size):
        raise UserError(
            f"a {settings.matrix} matrix for channels of {size:,} entries needs "
            f"{settings.matrix_bytes(size) / 1e9:.3g} GB, and rp.matrix_limit_gb is {settings.matrix_limit_gb:g}. "
            "The preset 'fast' (--rp fast) stores no matrix and works at any size."
        )
    rows = settings.measurements(size)
    if settings.groups > rows:
        raise UserError(
            f"rp.groups is {settings.groups}, but channels of {size} entries project to only {rows} at rate "
            f"{settings.rate:g}: use at most {rows} groups, or a larger image."
        )


def _zero_mean_entries(kind: str, shape: tuple[int, int], generator: np.random.Generator) -> np.ndarray:
    if kind == "gaussian":
        return generator.standard_normal(shape, dtype=np.float32)
    if kind == "bipolar":
        return (2 * generator.integers(0, 2, shape, dtype=np.int8) - 1).astype(np.float32)
    return generator.integers(-1, 2, shape, dtype=np.int8).astype(np.float32)


def _draw_binary(
    settings: RPSettings,
    size: int,
    content_size: int,
    generator: np.random.Generator,
    device: torch.device,
    dtype: torch.dtype,
) -> Operator:
    """round(sqrt(M)) ones a column. M is the content's, so that a row holds as many ones whatever the size."""
    rows, content_rows = settings.measurements(size), settings.measurements(content_size)
    wanted = round(math.sqrt(content_rows))
    per_column = min(wanted, rows)
    ones = _distinct_choices(rows, (size, per_column), generator)

    # Rounding, or a style with fewer rows than `wanted`, leaves a row with another number of ones than the content's.
    shortfall = (content_size * wanted / content_rows) / (size * per_column / rows)
    row_scale = np.full(rows, shortfall)
    if settings.unit_rows:
        row_scale = np.sqrt(row_scale / np.bincount(ones.ravel(), minlength=rows).clip(min=1))

    starts = np.arange(size + 1) * per_column
    matrix = scipy.sparse.csc_array((row_scale[ones.ravel()], ones.ravel(), starts), shape=(rows, size))
    return SparseOperator(torch.from_numpy(ones), torch.from_numpy(row_scale), _lipschitz(matrix), device, dtype)


def _distinct_choices(count: int, shape: tuple[int, int], generator: np.random.Generator) -> np.ndarray:
    """Rows of distinct integers below `count`, each a uniform subset. Repeats are drawn again until none is left."""
    if 2 * shape[1] > count:
        return generator.random((shape[0], count)).argsort(axis=1)[:, : shape[1]].astype(np.int32)
    choices = generator.integers(count, size=shape, dtype=np.int32)
    pending = np.arange(shape[0])
    while len(pending):
        block = np.sort(choices[pending], axis=1)
        repeated = block[:, 1:] == block[:, :-1]
        block[:, 1:][repeated] = generator.integers(count, size=repeated.sum(), dtype=np.int32)
        choices[pending] = block
        pending = pending[repeated.any(axis=1)]
    return choices


def _zero_mean_lipschitz(matrix: np.ndarray) -> float:
    """For a large matrix, the edge of the Marchenko-Pastur law: (sqrt(M) + sqrt(N))^2 times the entries' variance."""
    rows, size = matrix.shape
    if rows < ASYMPTOTIC_ROWS:
        return _lipschitz(matrix)
    variance = np.square(matrix[:256]).mean(dtype=np.float64)
    return float(variance * (math.sqrt(rows) + math.sqrt(size)) ** 2)


def _lipschitz(matrix: np.ndarray | scipy.sparse.csc_array) -> float:
    """The largest eigenvalue of A^T A. A matrix of zeros, which a 1 x 1 map can draw, gets 1."""
    rows = matrix.shape[0]
    if rows <= 128:
        dense = matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
        return float(np.linalg.norm(dense.astype(np.float64), ord=2) ** 2) or 1.0
    gram = scipy.sparse.linalg.LinearOperator((rows, rows), lambda y: matrix @ (matrix.T @ y), dtype=matrix.dtype)
    start = np.ones(rows, matrix.dtype)  # ARPACK's own start is not seeded
    return float(scipy.sparse.linalg.eigsh(gram, k=1, v0=start, tol=1e-4, return_eigenvectors=False)[0])


class OperatorCache:
    """Drops the least recently used operator, with its precomputed constants, when they outgrow `limit` bytes."""

    def __init__(self, limit: float) -> None:
        self.limit = limit
        self._operators: OrderedDict[Hashable, Operator] = OrderedDict()

    def get(self, key: Hashable, draw: Callable[[], Operator]) -> Operator:
        operator = self._operators.pop(key) if key in self._operators else draw()
        self._operators[key] = operator
        self.trim()
        return operator

    def trim(self) -> None:
        """Restore the bound. An operator grows when a reconstruction precomputes something."""
        while self.nbytes > self.limit:
            self._operators.popitem(last=False)

    @property
    def nbytes(self) -> int:
        return sum(operator.nbytes for operator in self._operators.values())

    def __reduce__(self) -> tuple[type, tuple[float]]:
        """A copied or pickled cache is empty: its matrices can be drawn again."""
        return type(self), (self.limit,)


class DrawAhead:
    """Expects draws to go on by the stride between the last two. A wrong guess costs time, and changes no matrix."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._last: int | None = None
        self._drawn: dict[tuple[Hashable, int], Future[Operator]] = {}

    def get(self, kind: Hashable, number: int, draw: Callable[[int], Operator]) -> Operator:
        """`draw(number)`. `kind` stands for all else that the matrix depends on."""
        if number != self._last or (kind, number) not in self._drawn:  # SAM asks for each matrix twice
            stride = 1 if self._last is None else max(1, number - self._last)
            self._drawn = {
                (kind, wanted): self._drawn.get((kind, wanted)) or self._thread.submit(draw, wanted)
                for wanted in (number, number + stride)
            }
            self._last = number
        return self._drawn[kind, number].result()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A copy starts afresh."""
        return type(self), ()
