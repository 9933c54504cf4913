"""Loops in processes of their own that take steps in turn, so that a drifting machine slows all alike."""

import multiprocessing
import statistics
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, Self

from benchmarks.measure import cards_in_use, memory_gb, peak_gb, wait_for

Loop = Callable[..., None]
"""`loop(pause, *args)` never ends, and calls `pause()` after each step."""


class Step(NamedTuple):
    seconds: float
    peak_gb: float
    private_gb: float


class Contender:
    """Starts a loop and waits for its first step, whose time includes the loop's set-up."""

    def __init__(self, loop: Loop, *args: Any) -> None:
        self.pipe, theirs = multiprocessing.Pipe()
        self.process = multiprocessing.get_context("spawn").Process(target=_serve, args=(theirs, loop, args))
        self.process.start()
        theirs.close()
        self.first: Step = self.pipe.recv()
        self.last = self.first

    def step(self) -> float:
        self.pipe.send(True)
        self.last = self.pipe.recv()
        return self.last.seconds

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.pipe.close()
        self.process.join()


def race(contenders: list[Contender], rounds: int, steps: int = 1) -> list[float]:
    """Each one's median seconds a step. A turn of several `steps` keeps prefetching workers from getting ahead."""
    turns = [[sum(one.step() for _ in range(steps)) / steps for one in contenders] for _ in range(rounds)]
    return [statistics.median(times) for times in zip(*turns, strict=True)]


def _serve(pipe: Connection, loop: Loop, args: tuple[Any, ...]) -> None:
    start, cards = time.perf_counter(), cards_in_use()

    def pause() -> None:
        nonlocal start, cards
        cards = cards or cards_in_use()
        for card in cards:
            wait_for(card)
        pipe.send(Step(time.perf_counter() - start, peak_gb(), memory_gb("RssAnon")))
        try:
            pipe.recv()
        except EOFError:
            raise SystemExit from None
        start = time.perf_counter()

    loop(pause, *args)
