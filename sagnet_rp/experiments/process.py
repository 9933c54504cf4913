"""One job as `sagnet-rp train` in a process of its own, so that no failure reaches the next. Imports no torch."""

import os
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sagnet_rp.errors import describe

CONFIG, LOG = "job.yaml", "log.txt"
TETHER = [sys.executable, "-I", "-S", str(Path(__file__).with_name("tether.py"))]


def start(
    folder: Path, device: str | None = None, variables: Mapping[str, str] | None = None
) -> subprocess.Popen[bytes]:
    """Train by the folder's `job.yaml`, into its `log.txt`. The job ends when the process's `stdin` is closed."""
    command = [*TETHER, sys.executable, "-m", "sagnet_rp", "train", f"--config={folder / CONFIG}"]
    command += [f"--trainer.device={device}"] if device else []
    with (folder / LOG).open("ab") as log:
        environment = {**os.environ, **(variables or {})}
        return subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=environment, start_new_session=True
        )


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
        """With this, submitit requeues a job whose time is up. It then resumes from the run's last checkpoint."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)
