"""A random matrix A of shape (M, N), as something that multiplies rows: dense, sparse, or never stored at all."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

RowMap = Callable[[Tensor], Tensor]

PREFER_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
"""PyTorch gives float32 products to MKL, which leaves an AMD processor's AVX-512 unused. With AVX2, MKL is faster."""


def product(rows: Tensor, matrix: Tensor) -> Tensor:
    """`rows @ matrix.T` in the matrix's precision, returned in that of the rows. Differentiable in the rows."""
    return _LinearMap.apply(rows, lambda x: _multiply(x, matrix), lambda y: _multiply(y, matrix.T))


def _multiply(rows: Tensor, matrix: Tensor) -> Tensor:
    flat = rows.reshape(-1, rows.shape[-1]).to(matrix.dtype)
    large = len(flat) >= 32 and matrix.numel() >= 2**16
    if large and flat.is_cpu and flat.dtype == torch.float32 and PREFER_ONEDNN:
        result = F.linear(flat.contiguous().to_mkldnn(), matrix).to_dense()
    else:
        result = F.linear(flat, matrix)
    return result.to(rows.dtype).unflatten(0, rows.shape[:-1])


class _LinearMap(torch.autograd.Function):
    """A linear map whose gradient is its adjoint. It saves no activations, and autocast does not reach inside."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, forward: RowMap, adjoint: RowMap) -> Tensor:
        ctx.maps = (adjoint, forward)
        with torch.autocast(rows.device.type, enabled=False):
            return forward(rows)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _LinearMap.apply(gradient, *ctx.maps), None, None


class Operator(ABC):
    """A of shape (M, N), applied over the last axis of `(B, C, ...)` rows."""

    cost: float
    """The time of one row's product, in dense multiply-adds."""

    def __init__(self, shape: tuple[int, int], lipschitz: float, device: torch.device, dtype: torch.dtype) -> None:
        self.shape = shape
        self.lipschitz = lipschitz
        """L, the largest eigenvalue of A^T A."""
        self.device = device
        self.dtype = dtype
        """The precision of dense products. Everything else is in `exact_dtype`."""
        self.exact_dtype = torch.promote_types(dtype, torch.float32)
        self._constants: dict[object, Tensor] = {}

    def apply(self, x: Tensor) -> Tensor:
        """A x: `(B, C, N)` to `(B, C, M)`."""
        return _LinearMap.apply(x, self._apply, self._adjoint)

    def adjoint(self, y: Tensor) -> Tensor:
        """A^T y: `(B, C, M)` to `(B, C, N)`."""
        return _LinearMap.apply(y, self._adjoint, self._apply)

    def dense(self) -> Tensor:
        """The matrix itself, `(M, N)`."""
        return self.adjoint(torch.eye(self.shape[0], device=self.device, dtype=self.exact_dtype)[None])[0]

    def constant(self, key: object, compute: Callable[[], Tensor]) -> Tensor:
        """A tensor that depends on the matrix alone, computed on first use and kept with it."""
        if key not in self._constants:
            with torch.inference_mode(False), torch.no_grad(), torch.autocast(self.device.type, enabled=False):
                self._constants[key] = compute()
        return self._constants[key]

    def to(self, device: torch.device) -> Self:
        """A copy of a host's operator on `device`, sent without waiting for the work that is queued there."""
        moved, cuda = copy.copy(self), device.type == "cuda"
        moved.device, moved._constants = device, {}
        for name, value in vars(self).items():
            if isinstance(value, Tensor):
                setattr(moved, name, moved._upload(value.pin_memory() if cuda else value))
        return moved

    @property
    def nbytes(self) -> int:
        held = [*vars(self).values(), *self._constants.values()]
        return sum(value.nbytes for value in held if isinstance(value, Tensor))

    @abstractmethod
    def column_norms(self) -> Tensor:
        """The length of each column, `(N,)`."""

    @abstractmethod
    def _apply(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def _adjoint(self, y: Tensor) -> Tensor: ...

    def _upload(self, tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        return tensor.to(dtype=dtype).to(self.device, non_blocking=self.device.type != "mps")


class DenseOperator(Operator):
    """A stored matrix."""

    def __init__(self, matrix: Tensor, lipschitz: float, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__((matrix.shape[0], matrix.shape[1]), lipschitz, device, dtype)
        self.matrix = self._upload(matrix, dtype)
        self.cost = matrix.numel()

    def dense(self) -> Tensor:
        return self.matrix.to(self.exact_dtype)

    def column_norms(self) -> Tensor:
        return torch.linalg.vector_norm(self.dense(), dim=0)

    def _apply(self, x: Tensor) -> Tensor:
        return _multiply(x, self.matrix)

    def _adjoint(self, y: Tensor) -> Tensor:
        return _multiply(y, self.matrix.T)


class SparseOperator(Operator):
    """A {0,1} matrix with scaled rows, kept as the positions of its ones.

    A product only adds whole `(C,)` vectors, which is what an embedding bag does. It reads channels-last features
    without a copy, and its result is channels-last too.
    """

    def __init__(
        self, ones: Tensor, row_scale: Tensor, lipschitz: float, device: torch.device, dtype: torch.dtype
    ) -> None:
        """`ones[n]` holds the rows in which column n has a one, and `row_scale[m]` the value of those in row m."""
        size, per_column = ones.shape
        super().__init__((len(row_scale), size), lipschitz, device, dtype)
        rows, order = ones.flatten().sort(stable=True)
        self.rows_by_column = self._upload(ones.flatten(), torch.int32)
        self.column_starts = self._upload(torch.arange(size) * per_column, torch.int32)
        self.columns_by_row = self._upload(order // per_column, torch.int32)
        self.row_starts = self._upload(torch.searchsorted(rows, torch.arange(len(row_scale))), torch.int32)
        self.row_scale = None if (row_scale == 1).all() else self._upload(row_scale, self.exact_dtype)
        self.cost = 8 * ones.numel()

    def column_norms(self) -> Tensor:
        ones = torch.ones(1, 1, self.shape[0], device=self.device, dtype=self.exact_dtype)
        return self._adjoint(ones if self.row_scale is None else ones * self.row_scale).sqrt().flatten()

    def _apply(self, x: Tensor) -> Tensor:
        sums = _sum_bags(x, self.columns_by_row, self.row_starts)
        return sums if self.row_scale is None else sums.mul_(self.row_scale)

    def _adjoint(self, y: Tensor) -> Tensor:
        return _sum_bags(y if self.row_scale is None else y * self.row_scale, self.rows_by_column, self.column_starts)


def _sum_bags(rows: Tensor, members: Tensor, starts: Tensor) -> Tensor:
    """Entry i of the result is the sum of the entries `members[starts[i]:starts[i + 1]]` of each row."""
    batch, channels, size = rows.shape
    if batch > 1 and batch * len(members) > 2**24:  # the index for a whole batch would be larger than the features
        return torch.cat([_sum_bags(image, members, starts).mT for image in rows.split(1)]).mT
    image = torch.arange(batch, device=rows.device, dtype=members.dtype)[:, None]
    table = rows.mT.reshape(batch * size, channels).contiguous()
    sums = F.embedding_bag(
        (members + image * size).flatten(), table, (starts + image * len(members)).flatten(), mode="sum"
    )
    return sums.view(batch, len(starts), channels).mT.detach()  # detached, so that autograd sees no view


class FourierOperator(Operator):
    """Random signs, then M of the N real Fourier basis vectors: orthonormal rows, in O(N log N) for any N."""

    BLOCK = 2**20
    """Entries transformed at a time, so that temporaries stay in a processor's cache."""

    def __init__(self, signs: Tensor, chosen: Tensor, flips: Tensor, device: torch.device, dtype: torch.dtype) -> None:
        """`chosen` indexes the basis in the order constant, cos 1, sin 1, cos 2, sin 2, ...

        `flips` are those rows' own signs. Without them the cosines all peak at entry 0, and a shift of the
        projection's mean would come back as a dot in the image's corner.
        """
        size = len(signs)
        super().__init__((len(chosen), size), 1.0, device, dtype)
        unpaired = (chosen == 0) | ((chosen == size - 1) & (size % 2 == 0))
        self.signs = self._upload(signs, self.exact_dtype)
        self.slots = self._upload(chosen + (chosen > 0))  # a real FFT also stores the constant's sine, which is zero
        self.gain = self._upload(flips * (2 - unpaired.double()).sqrt(), self.exact_dtype)
        self.cost = 32 * size * math.log2(size + 1)

    def column_norms(self) -> Tensor:
        """Their common expected value: each is within O(N^-1/2) of it."""
        return torch.full_like(self.signs, math.sqrt(self.shape[0] / self.shape[1]))

    def _apply(self, x: Tensor) -> Tensor:
        return self._in_blocks(self._analyse, x, self.shape[0])

    def _adjoint(self, y: Tensor) -> Tensor:
        return self._in_blocks(self._synthesise, y, self.shape[1])

    def _analyse(self, x: Tensor, out: Tensor) -> None:
        spectrum = torch.view_as_real(torch.fft.rfft(x * self.signs, norm="ortho")).flatten(1)
        torch.mul(spectrum.gather(1, self.slots.expand(len(x), -1)), self.gain, out=out)

    def _synthesise(self, y: Tensor, out: Tensor) -> None:
        size = self.shape[1]
        spectrum = y.new_zeros(len(y), size // 2 + 1, 2)
        spectrum.flatten(1).scatter_(1, self.slots.expand(len(y), -1), y / self.gain)
        torch.mul(torch.fft.irfft(torch.view_as_complex(spectrum), n=size, norm="ortho"), self.signs, out=out)

    def _in_blocks(self, transform: Callable[[Tensor, Tensor], None], rows: Tensor, size: int) -> Tensor:
        result = rows.new_empty(*rows.shape[:-1], size)
        if result.numel():
            count = max(2, self.BLOCK * (1 if rows.is_cpu else 64) // self.shape[1])
            for block, out in zip(rows.flatten(0, -2).split(count), result.flatten(0, -2).split(count), strict=True):
                transform(block, out)
        return result
