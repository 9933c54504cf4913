"""Sparse recovery: FISTA (Beck and Teboulle 2009), and orthogonal matching pursuit (Pati et al. 1993).

FISTA solves min_x |A x - y|^2 / 2 + lambda |x|_1. Both take every row on its own.
"""

import math
from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from sagnet_rp.rp.operators import Operator, RowMap, product

WORKSPACE_BYTES = 2**29
"""Rows are solved in blocks whose triangular factors fit in this."""


def fista(
    operator: Operator, y: Tensor, penalty: float, steps: int, start: Tensor | None = None, *, gram: bool = False
) -> Tensor:
    """x after `steps` steps of size 1 / L from `start`, or from zero: `(B, C, M)` to `(B, C, N)`.

    There is no early stop, which would tie an image's result to its batch. With `gram`, a step is one product with
    A^T A instead of two with A.
    """
    step = 1 / operator.lipschitz
    if gram:
        matrix, pull = gram_matrix(operator), step * operator.adjoint(y)

        def descend(z: Tensor) -> Tensor:
            return (z + pull).sub_(product(z, matrix), alpha=step)
    else:

        def descend(z: Tensor) -> Tensor:
            return z.add(operator.adjoint(y - operator.apply(z)), alpha=step)

    first = operator.adjoint(y if step == 1 else step * y) if start is None else descend(start)
    return _accelerate(first, descend, penalty * step, steps)


def gram_matrix(operator: Operator) -> Tensor:
    """A^T A, `(N, N)`, kept with the operator."""

    def compute() -> Tensor:
        columns = operator.dense().T
        return product(columns, columns)

    return operator.constant("gram", compute)


def linear_map(operator: Operator, steps: int) -> Tensor:
    """R of shape `(N, M)` with `fista(y, penalty=0) = R y`.

    Every iterate is A^T U y for some polynomial U of A A^T, so the steps are taken on the smaller matrix U.
    """
    matrix = operator.dense()
    step = 1 / operator.lipschitz
    outer = product(matrix, matrix)

    def rows_of_map(pull: Tensor) -> Tensor:
        polynomial = _accelerate(pull, lambda u: (u + pull).sub_(product(u, outer), alpha=step), 0, steps)
        return product(polynomial, matrix.T)

    pulls = torch.eye(len(matrix), device=matrix.device, dtype=matrix.dtype).mul_(step)
    return torch.cat([rows_of_map(block) for block in pulls.split(1024)]).T  # blocks keep the temporaries small


def threshold_bound(operator: Operator, penalty: float, steps: int) -> float:
    """The most that the penalty can move FISTA's result, as a root mean square over a row.

    Each step's threshold moves an entry by at most lambda / L. The linear steps carry that on, and amplify it
    most in the null space of A, where nothing damps the momentum.
    """
    moved = _accelerate(torch.ones((), dtype=torch.float64), lambda z: z + 1, 0, steps)
    return float(moved) * penalty / operator.lipschitz


def _accelerate(first: Tensor, descend: RowMap, threshold: float, steps: int) -> Tensor:
    """Nesterov's momentum over `descend`, a gradient step, given the first such step's result."""

    def shrink(x: Tensor) -> Tensor:
        return F.softshrink(x, threshold) if threshold else x

    previous = x = shrink(first)
    for momentum in _momenta(steps - 1):
        ahead = torch.lerp(previous, x, 1 + momentum) if momentum else x
        previous, x = x, shrink(descend(ahead))
    return x


def _momenta(count: int) -> Iterator[float]:
    """(t_k - 1) / t_(k+1), with t_1 = 1 and t_(k+1) = (1 + sqrt(1 + 4 t_k^2)) / 2."""
    t = 1.0
    for _ in range(count):
        following = (1 + math.sqrt(1 + 4 * t * t)) / 2
        yield (t - 1) / following
        t = following


@torch.no_grad()
def omp(operator: Operator, y: Tensor, atoms: int, *, gram: bool = False) -> Tensor:
    """A least-squares fit of each row with at most `atoms` greedily chosen columns: `(B, C, M)` to `(B, C, N)`.

    A column is chosen by its correlation with the residual, over its length. With `gram`, A^T A is precomputed,
    and an atom costs one product instead of four.
    """
    atoms = min(atoms, operator.shape[0])
    matrix = gram_matrix(operator) if gram else None
    block = max(1, WORKSPACE_BYTES // (atoms**2 * y.element_size()))
    with torch.autocast(y.device.type, enabled=False):
        correlations = operator.adjoint(y).flatten(0, 1)
        solved = [_pursue(operator, matrix, rows, atoms) for rows in correlations.split(block)]
    return torch.cat(solved).unflatten(0, y.shape[:2])


def _pursue(operator: Operator, gram: Tensor | None, correlations: Tensor, atoms: int) -> Tensor:
    """OMP from A^T y, `(R, N)`, growing the inverse Cholesky factor of the chosen columns' Gram matrix by a row."""

    def normal(x: Tensor) -> Tensor:
        return operator.adjoint(operator.apply(x[None]))[0] if gram is None else product(x, gram)

    def overlaps_with(atom: Tensor) -> Tensor:
        return normal(torch.zeros_like(x).scatter_(1, atom, 1)) if gram is None else gram[atom[:, 0]]

    rows = len(correlations)
    lengths = operator.column_norms().clamp(min=1e-12)
    noise = 64 * torch.finfo(correlations.dtype).eps
    floor = noise * (correlations / lengths).abs().amax(1, keepdim=True)
    x = torch.zeros_like(correlations)
    support = torch.zeros(rows, atoms, dtype=torch.long, device=x.device)
    factor = x.new_zeros(rows, atoms, atoms)
    for k in range(atoms):
        residual = (correlations - normal(x)).scatter_(1, support[:, :k], 0)
        score, atom = (residual / lengths).abs().max(1, keepdim=True)
        overlaps = overlaps_with(atom)
        known = factor[:, :k, :k]
        inside = overlaps.gather(1, support[:, :k])[:, None] @ known.mT
        squared_length = overlaps.gather(1, atom)
        outside = squared_length - inside.square().sum(2)

        # A row is finished when nothing is left to explain, or the atom lies in the span of those it has.
        useful = (score > floor) & (outside > noise * squared_length)
        scale = torch.where(useful, outside.rsqrt(), 0)
        direction = scale * torch.cat([-(inside @ known)[:, 0], torch.ones_like(scale)], dim=1)
        factor[:, k, : k + 1] = direction
        support[:, k : k + 1] = atom
        x.scatter_add_(1, support[:, : k + 1], direction * scale * residual.gather(1, atom))
    return x
