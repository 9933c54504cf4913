"""The one error for a user's mistake, and how errors are put into words."""

import reprlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager


class UserError(ValueError):
    """A mistake the user can mend. The command line prints its message and exits with status 2."""


class Terminated(KeyboardInterrupt):
    """The command line's process was sent SIGTERM."""


@contextmanager
def about(source: object) -> Iterator[None]:
    """Put the name of a file or a setting before the message of a mistake made within."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{source}: {error}") from None


def brief(value: object) -> str:
    """A value's `repr`, cut short where it is long."""
    shortener = reprlib.Repr()
    shortener.maxlevel, shortener.maxstring, shortener.maxother = 2, 200, 200
    return shortener.repr(str(value) if isinstance(value, str) else value)


def describe(error: Exception) -> str:
    """An error's message, with the file first where the system names one."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error)


def first_few(problems: Sequence[object], limit: int = 5) -> str:
    """Join the first problems of a list that may be thousands long."""
    rest = f"; and {len(problems) - limit} more" if len(problems) > limit else ""
    return "; ".join(map(str, problems[:limit])) + rest


def first_line(error: Exception) -> str:
    """Of a library's error, whose kind says much of what went wrong."""
    return f"{type(error).__name__}: {next(iter(str(error).strip().splitlines()), ''):.200}"
