"""Where jobs run: in this process, in processes beside it, or on a cluster. None outlives the sweep."""

import os
import subprocess
import sys
import time
import traceback
from collections import defaultdict, deque
from collections.abc import Generator, Mapping, Sequence
from contextlib import ExitStack, redirect_stderr, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch

from sagnet_rp.analysis.shape_bias import watchers
from sagnet_rp.errors import UserError, describe
from sagnet_rp.experiments.jobs import Job
from sagnet_rp.hardware import pick_device
from sagnet_rp.runs.config import write_config
from sagnet_rp.settings.train import TrainSettings
from sagnet_rp.training.pipeline import run_plan
from sagnet_rp.training.plan import RunPlan

NO_SMALL_CACHES = "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0"
CONFIG, LOG = "job.yaml", "log.txt"
WORKER = "sagnet_rp.cli.worker"
TETHER = [sys.executable, "-I", "-S", str(Path(__file__).with_name("tether.py"))]
Outcomes = Generator[tuple[Job, str | None], None, None]
"""Jobs as they end, each with its error, or None. Closing it ends the jobs that are left."""

ARRAY_SIZE = 1000  # SLURM's default limit
REQUEUES = 20
CANCEL = {"slurm": 'scancel "$0"', "local": 'kill -INT "$0"'}


def start(
    folder: Path, device: str | None = None, variables: Mapping[str, str] | None = None
) -> subprocess.Popen[bytes]:
    """Train by the folder's `job.yaml`, into its `log.txt`. The job ends when the process's `stdin` is closed."""
    return _tethered(["sagnet_rp", *_arguments(folder, device)], folder, variables or {})


def _arguments(folder: Path, device: str | None) -> list[str]:
    return ["train", f"--config={folder / CONFIG}", *([f"--trainer.device={device}"] if device else [])]


def _tethered(module: list[str], folder: Path, variables: Mapping[str, str], *pipes: int) -> subprocess.Popen[bytes]:
    with (folder / LOG).open("ab") as log:
        return subprocess.Popen(
            [*TETHER, sys.executable, "-m", *module],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            env={**os.environ, **variables},
            pass_fds=pipes,
            start_new_session=True,
        )


class Worker:
    """Runs one job at a time. Its process stays for the next, since a start takes longer than a short job."""

    def __init__(self, device: str | None, variables: Mapping[str, str]) -> None:
        self.device, self.variables = device, variables
        self.process: subprocess.Popen[bytes] | None = None
        self.pipe: Connection | None = None

    def begin(self, job: Job) -> None:
        folder = _prepared(job)
        if needs_own_process(job.settings):
            _stop(self)
            self.process = start(folder, self.device, self.variables)
            return
        if not self.pipe or self.status() is not None:
            _stop(self)
            self.pipe, theirs = Pipe()
            with theirs:
                self.process = _tethered([WORKER, str(theirs.fileno())], folder, self.variables, theirs.fileno())
        self.pipe.send((_arguments(folder, self.device), folder / LOG))

    def status(self) -> int | None:
        """Return the job's exit status, once it has one."""
        assert self.process
        with suppress(EOFError, ConnectionError):
            if self.pipe and self.pipe.poll() and self.pipe.recv():
                return 0
        return self.process.poll()


def has_process_groups() -> bool:
    """Whether jobs in other processes can be tied to the sweep's life. Windows lacks that, and runs them inside."""
    return sys.platform != "win32"


def check_platform(methods: Sequence[TrainSettings], per_device: int, cluster: str | None) -> None:
    needs_processes = per_device > 1 or cluster or any(settings.processes > 1 for settings in methods)
    if needs_processes and not has_process_groups():
        raise UserError(
            "on Windows a sweep runs one job at a time, on one device: leave out --jobs-per-device, --submitit and "
            "trainer.devices, or run it under WSL"
        )


def needs_own_process(settings: TrainSettings) -> bool:
    """Whether a job may leave state behind, as users' classes and compiled graphs do, or starts processes, as DDP."""
    trainer = settings.trainer
    names = [layer.class_name for layer in settings.layers.values()]
    own_code = not settings.algorithm.class_name.isidentifier() or not all(n.startswith("sagnet_rp.") for n in names)
    return bool(own_code or trainer.loggers or trainer.callbacks or trainer.compile or settings.processes > 1)


def error_of(folder: Path, status: int) -> str | None:
    if status == 0:
        return None
    last_line = (folder / LOG).read_text(errors="replace").strip().rpartition("\n")[2]
    return f"exit status {status}: {last_line} (see {folder / LOG})"


@dataclass(frozen=True)
class ClusterJob:
    """What submitit calls on a compute node."""

    folder: Path

    def __call__(self) -> str | None:
        try:
            with start(self.folder) as process:  # leaving closes the pipe, and waits
                return error_of(self.folder, process.wait())
        except OSError as error:
            return describe(error)

    def checkpoint(self) -> Any:
        """Return what submitit requeues when the time is up. The run then resumes from its last checkpoint."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def run_in_process(jobs: Sequence[Job]) -> Outcomes:
    """Run jobs here in turn: those whose classes only this process knows, and those shorter than a start."""
    for job in jobs:
        job.folder.mkdir(parents=True, exist_ok=True)
        problem = None
        with (job.folder / LOG).open("a", errors="backslashreplace") as log, redirect_stderr(log):
            try:
                run_plan(RunPlan.make(job.settings, job.dataset), watchers)
            except (UserError, OSError) as error:
                problem = describe(error)
            except Exception as error:
                traceback.print_exc()
                problem = f"{type(error).__name__}: {error} (see {log.name})"
        yield job, problem


def run_beside(jobs: Sequence[Job], per_device: int) -> Outcomes:
    """Run `per_device` jobs at a time on each GPU, or on the CPU."""
    if not jobs:
        return
    trainer = jobs[0].settings.trainer
    device = pick_device(trainer.device)
    spreads = device.type == "cuda" and device.index is None and trainer.devices == 1
    places: list[str | None] = [f"cuda:{n}" for n in range(torch.cuda.device_count())] if spreads else [None]
    variables = {"OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // (len(places) * per_device)))}
    variables["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))  # a job finds the modules that we found
    if device.type == "cpu":  # a GPU waits on small allocations, which those caches speed up
        variables |= compact_heap_variables()
    queue = deque(jobs)
    idle = [Worker(place, variables) for place in places * min(per_device, len(jobs))]
    running: dict[Worker, Job] = {}
    try:
        while queue or running:
            while idle and queue:
                worker = idle.pop(0)
                running[worker] = queue.popleft()
                worker.begin(running[worker])
            _stop(*idle)
            time.sleep(0.05)
            for worker, job in list(running.items()):
                if (status := worker.status()) is not None:
                    del running[worker]
                    idle.append(worker)
                    yield job, error_of(job.folder, status)
    finally:
        _stop(*idle, *running)


def check_submittable(jobs: Sequence[Job]) -> None:
    if not find_spec("submitit"):
        raise UserError("--submitit needs an extra: pip install 'sagnet-rp[slurm]'")
    if any(job.settings.processes > 1 for job in jobs):
        raise UserError("--submitit gives each run one device: set trainer.devices and trainer.nodes to 1")


def run_submitted(jobs: Sequence[Job], folder: Path, cluster: str, options: Mapping[str, Any]) -> Outcomes:
    """Run job arrays through submitit, whose `update_parameters` takes `options`. This machine needs no GPU."""
    import submitit

    if not jobs:
        return
    defaults: dict[str, Any] = {"name": "sagnet-rp", "timeout_min": 240}
    if cluster == "slurm":
        defaults |= {"cpus_per_task": 4} | ({} if jobs[0].settings.trainer.device == "cpu" else {"gpus_per_node": 1})
    arrays: dict[str, dict[Any, Job]] = defaultdict(dict)
    guards = {}
    with ExitStack() as stack:
        try:
            executor = submitit.AutoExecutor(folder / ".submitit", cluster, slurm_max_num_timeout=REQUEUES)
            executor.update_parameters(**defaults | dict(options))
            for first in range(0, len(jobs), ARRAY_SIZE):
                part = jobs[first : first + ARRAY_SIZE]
                handles = executor.submit_array([ClusterJob(_prepared(job).absolute()) for job in part])
                for handle, job in zip(handles, part, strict=True):
                    array = handle.job_id.partition("_")[0]
                    arrays[array][handle] = job
                    if array not in guards:
                        guards[array] = stack.enter_context(_guard(cluster, array))
        except (RuntimeError, NameError, ValueError, AssertionError) as error:
            raise UserError(f"--submitit {cluster}: {' '.join(str(error).split())}") from None
        while any(arrays.values()):
            time.sleep(1)
            for array, waiting in arrays.items():
                for handle in [handle for handle in waiting if handle.done()]:
                    job = waiting.pop(handle)
                    if not waiting:
                        guards[array].communicate(b"done\n")
                    yield job, f"{handle.state} (see {handle.paths.stderr})" if handle.exception() else handle.result()


def _guard(cluster: str, array: str) -> subprocess.Popen[bytes]:
    """Start a shell that cancels the array if its input ends without a line, as it does when the sweep is killed."""
    command = ["sh", "-c", f"read -r line || {CANCEL[cluster]}", array]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True)


def _prepared(job: Job) -> Path:
    write_config(job.folder / CONFIG, job.settings.tree())
    return job.folder


def _stop(*workers: Worker) -> None:
    """End their processes, all at once."""
    for worker in workers:
        if worker.process and worker.process.stdin:
            worker.process.stdin.close()
    for worker in workers:
        if worker.process:
            worker.process.wait()
        if worker.pipe:
            worker.pipe.close()
        worker.process = worker.pipe = None


def compact_heap_variables() -> dict[str, str]:
    """Return glibc's settings for a new process that trains on a CPU. The user's own come last, and win.

    Aligning a tensor leaves slivers beside it. While glibc caches those, the freed tensor's block cannot merge with its
    neighbours, and alone it is too small to be aligned again, so the heap grows.
    """
    return {"GLIBC_TUNABLES": ":".join(filter(None, (NO_SMALL_CACHES, os.environ.get("GLIBC_TUNABLES"))))}
