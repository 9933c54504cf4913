"""The time that `auto` may take."""

import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

from sagnet_rp.files.progress import notice

T = TypeVar("T")


class OutOfTime(Exception):
    """A candidate would end after the deadline. The message says what would let it in."""


class Budget:
    """Until one candidate is through it only warns, since there must be a model."""

    def __init__(self, minutes: float) -> None:
        self.minutes, self.started = minutes, time.monotonic()
        self.binds = self.warned = False

    @property
    def spent(self) -> float:
        return time.monotonic() - self.started

    def require(self, seconds: float) -> None:
        needed = (self.spent + seconds) / 60
        if needed > self.minutes and self.binds:
            hint = f"it needs about --minutes {int(1.2 * needed) + 1}" if seconds else "the time had run out"
            raise OutOfTime(hint)
        if needed > self.minutes and not self.warned:
            self.warned = True
            notice(f"Even the first candidate takes longer than --minutes {self.minutes:g}. It runs to its end.")

    def paced(self, fits: Sequence[T]) -> Iterator[T]:
        """Stops as soon as the fits so far show that the rest, and the final one, will not be done in time."""
        started = self.spent
        for done, fit in enumerate(fits):
            if done:
                self.require((self.spent - started) / done * (len(fits) - done + 1))
            yield fit
