"""The one error for a user's mistake, and how errors are put into words."""

from collections.abc import Sequence


class UserError(ValueError):
    """A mistake the user can mend. The command line prints its message and exits with status 2."""


def describe(error: Exception) -> str:
    """An error's message, with the file first where the system names one."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error)


def first_few(problems: Sequence[object], limit: int = 5) -> str:
    """Join the first problems of a list that may be thousands long."""
    rest = f"; and {len(problems) - limit} more" if len(problems) > limit else ""
    return "; ".join(map(str, problems[:limit])) + rest
