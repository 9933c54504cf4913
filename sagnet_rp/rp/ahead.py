"""Fresh matrices for a GPU, drawn on a thread while the step before them runs."""

from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor

from sagnet_rp.rp.operators import Operator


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
