"""Progress and notices. They go to standard error, which leaves standard output to results."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from sagnet_rp.files.text import printable

T = TypeVar("T")
LOG_SECONDS = 30
CONSOLE = Console(stderr=True)  # one for all bars, so that they can nest


def notice(text: str) -> None:
    print(printable(text, keep="\n"), file=sys.stderr, flush=True)


@contextmanager
def progress(description: str, total: int | None, done: int = 0) -> Iterator[Callable[..., None]]:
    """Yield `advance(steps=1, note=None)`. A terminal shows a bar with the time left; a log gets a line at times."""
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.fields[note]}", markup=False),
        console=CONSOLE,
        disable=not CONSOLE.is_terminal,
        transient=True,
        redirect_stdout=False,
        speed_estimate_period=24 * 3600,
    )
    task_id = bar.add_task(printable(description), total=total, completed=done, note="")
    task, logged = bar.tasks[0], time.monotonic()

    def advance(steps: int = 1, note: str | None = None) -> None:
        nonlocal logged
        bar.update(task_id, advance=steps, note=task.fields["note"] if note is None else printable(note))
        if bar.disable and time.monotonic() - logged > LOG_SECONDS:
            logged = time.monotonic()
            left = "" if task.time_remaining is None else f", {timedelta(seconds=task.time_remaining)} left"
            notice(f"{description}: {task.completed:.0f}/{total or '?'}{left} {task.fields['note']}".rstrip())

    with bar:
        yield advance


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """Iterate under a progress bar."""
    with progress(description, len(items) if total is None and isinstance(items, Sized) else total) as advance:
        for item in items:
            yield item
            advance()
