"""Changes to a batch: drawn on the host, sent to a device in one copy, and applied without reading from it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

Array = Any
"""A numpy array on the host, and a tensor once it has travelled in a `PackedArrays`."""
T = TypeVar("T")
ALIGNMENT = 64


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


@dataclass(frozen=True)
class _Place:
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    start: int
    """In elements, as the strides are."""


class PackedArrays(Generic[T]):
    """Nested lists and tuples whose numpy arrays lie in one buffer. `open` gives them back with tensors for arrays."""

    def __init__(self, contents: T) -> None:
        chunks = [np.zeros(ALIGNMENT, np.uint8)]  # an empty buffer cannot be viewed as another type

        def pack(array: np.ndarray) -> _Place:
            array = np.ascontiguousarray(array, np.float32 if array.dtype == np.float64 else None)
            start, tensor = sum(map(len, chunks)) // array.itemsize, torch.from_numpy(array)
            chunks.extend([array.reshape(-1).view(np.uint8), np.zeros(-array.nbytes % ALIGNMENT, np.uint8)])
            return _Place(tensor.dtype, array.shape, tensor.stride(), start)

        self.layout = _replaced(np.ndarray, pack, contents)
        self.buffer = torch.from_numpy(np.concatenate(chunks))

    def pin_memory(self) -> Self:
        self.buffer = self.buffer.pin_memory()
        return self

    def open(self, device: torch.device) -> T:
        buffer = self.buffer.to(device, non_blocking=device.type != "mps")  # mps would read it too late

        def unpack(place: _Place) -> torch.Tensor:
            return buffer.view(place.dtype).as_strided(place.shape, place.strides, place.start)

        return _replaced(_Place, unpack, self.layout)


def _replaced(kind: type, replace: Callable[[Any], Any], nest: Any) -> Any:
    if not isinstance(nest, list | tuple):
        return replace(nest) if isinstance(nest, kind) else nest
    return getattr(nest, "_make", type(nest))([_replaced(kind, replace, item) for item in nest])
