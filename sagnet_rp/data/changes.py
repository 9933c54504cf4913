"""A change to some images of a batch: drawn on the host, and applied on any device without reading from it."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

Array = Any
"""A numpy array on the host, and a tensor once it has travelled in a `Parcel`."""


class Change(NamedTuple):
    """`function(images[rows], *arguments)` replaces those images; without `rows`, the whole batch.

    A function that returns fewer images replaces the first ones, and has only read the others.
    """

    function: Callable[..., Tensor]
    rows: Array | None = None
    arguments: tuple[Array, ...] = ()


def apply_changes(images: Tensor, changes: Iterable[Change]) -> Tensor:
    """May overwrite `images`."""
    for function, rows, arguments in changes:
        if rows is None:
            images = function(images, *arguments)
        elif len(rows):
            changed = function(images.index_select(0, rows), *arguments)
            images.index_copy_(0, rows[: len(changed)], changed)
    return images


def draw_rows(count: int, share: float, rng: np.random.Generator, partners: bool = False) -> np.ndarray:
    """A random `share` of `count` rows. With `partners` one more follows, and each row's partner is the next.

    Their number is rounded at random, and so takes two values at most: a GPU tunes its kernels anew for each shape.
    """
    chosen = int(share * count + rng.random())
    return np.resize(rng.permutation(count), chosen + 1 if partners and chosen else chosen)


def per_image(amounts: np.ndarray) -> np.ndarray:
    """`(B,)` as `(B, 1, 1, 1)`."""
    return amounts[:, None, None, None]
