"""Each job is `sagnet-rp train` in a process of its own, so that no failure reaches the next."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from importlib.util import find_spec
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import torch

from sagnet_rp.errors import UserError, describe
from sagnet_rp.experiments.jobs import Job
from sagnet_rp.files.progress import notice, progress
from sagnet_rp.hardware import pick_device
from sagnet_rp.training.run_folder import write_config

Outcomes = Iterator[tuple[Job, str | None]]
"""Jobs as they end, each with its error, or None."""


def run_jobs(jobs: Sequence[Job], outcomes: Outcomes) -> dict[str, str]:
    """Follow `outcomes` under a progress bar, and give the failures by name."""
    failures = {job.name: job.problem for job in jobs if job.problem}
    with progress("Sweep", len(jobs), len(jobs) - len(pending(jobs))) as advance:
        advance(0)
        for job, error in outcomes:
            notice(f"{job.name}: {'failed' if error else 'finished'}")
            if error:
                failures[job.name] = error
            advance()
    return failures


def pending(jobs: Sequence[Job]) -> list[Job]:
    return [job for job in jobs if job.state in ("new", "unfinished")]


def run_job(job: Job, device: str | None = None, threads: int | None = None) -> str | None:
    """Train, with the output in the run's `log.txt`. Gives the error, if any."""
    config, log = job.folder / "job.yaml", job.folder / "log.txt"
    command = [sys.executable, "-m", "sagnet_rp", "train", f"--config={config}"]
    command += [f"--trainer.device={device}"] if device else []
    environment = dict(os.environ) | ({"OMP_NUM_THREADS": str(threads)} if threads else {})
    try:
        write_config(config, job.settings.tree())
        with log.open("ab") as output:
            status = subprocess.call(command, stdout=output, stderr=output, env=environment)
        if status == 0:
            return None
        last_line = log.read_text(errors="replace").strip().rpartition("\n")[2]
    except OSError as error:
        return describe(error)
    return f"exit status {status}: {last_line} (see {log})"


def run_here(jobs: Sequence[Job], per_device: int) -> Outcomes:
    """`per_device` jobs at a time on each GPU, or on the CPU."""
    if not jobs:
        return
    trainer = jobs[0].settings.trainer
    device = pick_device(trainer.device)
    spreads = device.type == "cuda" and device.index is None and trainer.devices == 1
    places: list[str | None] = [f"cuda:{n}" for n in range(torch.cuda.device_count())] if spreads else [None]
    slots = len(places) * per_device
    free: SimpleQueue[str | None] = SimpleQueue()
    for place in places * per_device:
        free.put(place)

    def run(job: Job) -> tuple[Job, str | None]:
        place = free.get()
        try:
            return job, run_job(job, place, max(1, torch.get_num_threads() // slots))
        finally:
            free.put(place)

    pool = ThreadPoolExecutor(slots)
    try:
        yield from (future.result() for future in as_completed([pool.submit(run, job) for job in jobs]))
    finally:
        pool.shutdown(cancel_futures=True)


def run_submitted(jobs: Sequence[Job], folder: Path, cluster: str, options: Mapping[str, Any]) -> Outcomes:
    """One array through submitit, whose `update_parameters` takes `options`."""
    if not find_spec("submitit"):
        raise UserError("--submitit needs an extra: pip install 'sagnet-rp[slurm]'")
    import submitit

    if any(job.settings.trainer.devices * job.settings.trainer.nodes > 1 for job in jobs):
        raise UserError("--submitit gives each run one device: set trainer.devices and trainer.nodes to 1")
    defaults = {"name": "sagnet-rp", "timeout_min": 240}
    defaults |= {"gpus_per_node": 1, "cpus_per_task": 4} if cluster == "slurm" else {}
    try:
        executor = submitit.AutoExecutor(folder / ".submitit", cluster)
        executor.update_parameters(**defaults | dict(options))
        waiting = dict(zip(executor.map_array(run_job, jobs), jobs, strict=True)) if jobs else {}
    except (RuntimeError, NameError, ValueError, AssertionError) as error:
        raise UserError(f"--submitit {cluster}: {' '.join(str(error).split())}") from None
    while waiting:
        time.sleep(1)
        for handle in [handle for handle in waiting if handle.done()]:
            crashed = handle.exception()
            yield waiting.pop(handle), f"{handle.state} (see {handle.paths.stderr})" if crashed else handle.result()
