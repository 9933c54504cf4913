"""Reading many files at once. Pillow releases the interpreter lock while it decodes."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from sagnet_rp.errors import UserError, first_few

T = TypeVar("T")
R = TypeVar("R")
CHUNK = 128  # bounds the decoded images held at a time


def attempt_each(read: Callable[[T], R], items: Sequence[T]) -> Iterator[R | UserError]:
    """`read(item)` in order, with the error in place of a result where a file is bad."""

    def attempt(item: T) -> R | UserError:
        try:
            return read(item)
        except UserError as error:
            return error

    with ThreadPoolExecutor() as pool:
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
        raise UserError(f"{first_few(errors)}. Mend or remove {'it' if len(errors) == 1 else 'them'}")
