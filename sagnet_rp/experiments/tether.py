"""`python tether.py COMMAND...` runs a command for only as long as standard input stays open.

The sweep holds the other end of that pipe, and the system closes it however the sweep ends. This process leads a
process group of its own, in which the command's loader workers and DDP ranks lie too.
"""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from threading import Event, Thread

GRACE_SECONDS = 2


def main(command: list[str]) -> int:
    job = subprocess.Popen(command, stdin=subprocess.DEVNULL, close_fds=False)
    ended = Event()
    cut = Event()

    def watch() -> None:
        os.read(0, 1)
        cut.set()
        ended.set()

    def wait() -> None:
        job.wait()
        ended.set()

    for task in watch, wait:
        Thread(target=task, daemon=True).start()
    signal.signal(signal.SIGTERM, lambda *_: job.terminate())
    ended.wait()
    if cut.is_set():
        job.terminate()
        with suppress(subprocess.TimeoutExpired):
            job.wait(GRACE_SECONDS)
        os.killpg(0, signal.SIGKILL)
    return job.returncode if job.returncode >= 0 else 128 - job.returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
