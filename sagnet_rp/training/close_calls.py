"""Predictions from a quick and inexact pass, with the doubtful ones made again exactly."""

from collections.abc import Callable

from torch import Tensor

AT_ONCE = 16
SAFETY = 4
"""Two logits that each err by e change places across a gap of 2 e. The rest allows for larger errors than were seen."""


def settled(logits: Tensor, exact: Callable[[list[int]], Tensor]) -> Tensor:
    """`logits`, with `exact(rows)` in the rows whose two best classes are close.

    It goes from the closest row up, and stops where the gap is `SAFETY` times the largest error found on the way.
    """
    logits, error = logits.clone(), 0.0
    best, finite = logits.topk(min(2, logits.shape[1])).values, logits.isfinite().all(1)
    gaps, order = (best[:, 0] - best[:, -1]).where(finite, -1).sort()
    for start in range(0, len(order), AT_ONCE):
        if start and gaps[start - 1] >= 0 and gaps[start] > SAFETY * error:
            break
        rows = order[start : start + AT_ONCE]
        again = exact(rows.tolist())
        error = max(error, float((again - logits[rows]).where(finite[rows, None], 0).abs().max()))
        logits[rows] = again
    return logits
