"""Many arrays sent to a device in one copy."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

import numpy as np
import torch

T = TypeVar("T")
ALIGNMENT = 64


@dataclass(frozen=True)
class _Place:
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    start: int
    """In elements, as the strides are."""


class Parcel(Generic[T]):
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
