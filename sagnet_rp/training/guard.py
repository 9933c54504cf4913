"""The one resume guard: a folder is continued by the same recipe only, and by one process at a time."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from sagnet_rp.errors import UserError, first_few


def differences(stored: Mapping[str, Any], given: Mapping[str, Any]) -> list[str]:
    names = [name for name in {**stored, **given} if stored.get(name) != given.get(name)]
    return [f"{name} was {stored.get(name)!r} and is {given.get(name)!r}" for name in names]


def refuse_changes(folder: Path, changes: list[str], finished: bool, advice: str = "Choose another --out") -> None:
    if changes:
        state = "a finished" if finished else "an unfinished"
        raise UserError(f"{folder} holds {state} run that differs: {first_few(changes, 12)}. {advice}")


@contextmanager
def holding(folder: Path) -> Iterator[None]:
    """Make the folder, and keep other processes out of it."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise UserError(f"{folder} is in use by another training process") from None
    with lock:
        yield
