"""Reading many files at once. Pillow releases the interpreter lock while it decodes."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import TypeVar

from sagnet_rp.errors import UserError, first_few

T = TypeVar("T")
R = TypeVar("R")
CHUNK = 128  # bounds the results held at a time
PIXELS_AT_ONCE = 200_000_000
NAMED = 50  # bad files in one message


class _Budget:
    """The pixels that each thread of a pool is working on."""

    def __init__(self) -> None:
        self.held: dict[int, int] = {}
        self.changed = threading.Condition()

    def hold(self, pixels: int) -> None:
        """In place of what this thread held. An image above the whole budget waits until it is alone."""
        with self.changed:
            self.held.pop(threading.get_ident(), None)
            self.changed.notify_all()
            if pixels:
                self.changed.wait_for(lambda: not self.held or sum(self.held.values()) + pixels <= PIXELS_AT_ONCE)
                self.held[threading.get_ident()] = pixels


_budget: ContextVar[_Budget | None] = ContextVar("budget", default=None)


def reserve_pixels(pixels: int) -> None:
    """Inside `attempt_each`, wait until the other threads leave room. The room is kept until this item is done."""
    if budget := _budget.get():
        budget.hold(pixels)


def attempt_each(read: Callable[[T], R], items: Sequence[T]) -> Iterator[R | UserError]:
    """`read(item)` in order, with the error in place of a result where a file is bad."""

    def attempt(item: T) -> R | UserError:
        try:
            return read(item)
        except UserError as error:
            return UserError(str(error))  # the original's traceback would keep a half-decoded image alive
        finally:
            reserve_pixels(0)

    with ThreadPoolExecutor(initializer=_budget.set, initargs=(_Budget(),)) as pool:
        for start in range(0, len(items), CHUNK):
            yield from pool.map(attempt, items[start : start + CHUNK])


def read_each(read: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """`read(item)` in order. Bad files are reported together, at the end."""
    errors = []
    for result in attempt_each(read, items):
        if isinstance(result, UserError):
            errors.append(result)
        elif not errors:
            yield result
    if errors:
        raise UserError(f"{first_few(errors, NAMED)}. Mend or remove {'it' if len(errors) == 1 else 'them'}")
