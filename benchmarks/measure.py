"""Timing, peak memory, and the rows that benchmarks report."""

import multiprocessing
import re
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch

T = TypeVar("T")


@dataclass(frozen=True)
class Row:
    """One measured figure, and its goal if it has one."""

    name: str
    value: float
    unit: str = "x"
    at_least: float | None = None
    at_most: float | None = None
    detail: str = ""

    @property
    def verdict(self) -> str:
        if self.at_least is not None:
            return f">= {self.at_least:g}: {'met' if self.value >= self.at_least else 'MISSED'}"
        if self.at_most is not None:
            return f"<= {self.at_most:g}: {'met' if self.value <= self.at_most else 'MISSED'}"
        return ""


def ratio(
    name: str, first: float, second: float, unit: str = "s", at_least: float | None = None, at_most: float | None = None
) -> Row:
    return Row(name, first / second, "x", at_least, at_most, f"{first:.3g} {unit} against {second:.3g} {unit}")


def wait_for(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)


def seconds(work: Callable[[], object], device: torch.device) -> float:
    """Wall time of one call, the device's queue included."""
    wait_for(device)
    start = time.perf_counter()
    work()
    wait_for(device)
    return time.perf_counter() - start


def median_seconds(work: Callable[[], object], device: torch.device, repeats: int = 5, warmup: int = 1) -> float:
    return statistics.median([seconds(work, device) for _ in range(warmup + repeats)][warmup:])


def memory_gb(field: str) -> float:
    """A field of Linux's /proc/self/status, such as VmHWM or RssAnon."""
    return int(re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[0]) * 1024 / 1e9


def cards_in_use() -> list[torch.device]:
    """The GPUs on which this process has held a tensor. torch's current one is GPU 0 until something changes it."""
    cards = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    return [torch.device("cuda", card) for card in cards if torch.cuda.max_memory_allocated(card)]


def peak_gb() -> float:
    """Of this process, or of its GPU if it used one."""
    return sum(map(torch.cuda.max_memory_allocated, cards_in_use())) / 1e9 or memory_gb("VmHWM")


def _with_peak(work: Callable[..., T], *args: Any) -> tuple[T, float]:
    return work(*args), peak_gb()


def isolated(work: Callable[..., T], *args: Any) -> tuple[T, float]:
    """`work(*args)` in a fresh process: its result, and the peak GB of that process, or of its GPU if it used one."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_peak, work, *args).result()
