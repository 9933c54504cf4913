"""`sagnet-rp COMMAND`: runs the command's module, and ends with a short message for all that is no fault of ours."""

import ctypes
import errno
import io
import logging
import os
import platform
import re
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module

from sagnet_rp import __version__
from sagnet_rp.errors import Terminated, UserError, brief, describe
from sagnet_rp.files.text import printable

COMMANDS = {
    "demo": "train ERM and SagNet on generated shapes, with no download",
    "train": "train one model",
    "configs": "list the shipped configs, or show what a combination resolves to",
    "auto": "choose a model for your data, estimate how it does at a new site, and train it",
    "evaluate": "score a run by domain and class, and write a page of its mistakes",
    "sweep": "train configs x held-out domains x seeds",
    "report": "turn run folders into a table",
    "shape-bias": "how often models decide by shape rather than texture",
    "domain-gap": "proxy A-distance between domains in a model's features",
    "adversary-study": "shape bias and domain gap against the adversarial weight",
    "data": "check a dataset, or download one",
    "predict": "label images with a run's model",
    "adapt": "fit a run's model to images of a new site, with or without labels",
    "label": "draw images of a site, and write a page to label them on",
    "certify": "say what can be promised at a site, from labels of its images",
    "export": "write a run's model as safetensors or ONNX",
    "stylize": "transfer a style to images",
    "train-decoder": "fit a decoder for stylize",
    "style-metrics": "score stylized images",
    "style-grid": "compare stylize settings in one image",
}
NO_MEMORY = re.compile(r"out of memory|can't allocate memory|not enough memory|bad_alloc|can't start new thread", re.I)
NO_ROOM = re.compile("|".join(os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)))
MEMORY_ADVICE = "Use smaller images or batches (--data.size, --data.per_domain, --size), or fewer jobs at once"
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


def usage() -> str:
    lines = "\n".join(f"  {name:<17}{job}" for name, job in COMMANDS.items())
    return f"usage: sagnet-rp COMMAND [--help]\n\n{lines}"


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and give its exit status."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a file's name need not be UTF-8
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    warnings.formatwarning = lambda message, *_, **__: printable(f"warning: {message}\n", keep="\n")
    warnings.filterwarnings("ignore", module=r"PIL\.")  # on metadata and sizes, which the image reader judges itself
    logging.getLogger("tifffile").disabled = True
    return exit_status(lambda: _run(*(sys.argv[1:] if argv is None else argv)))


def _run(command: str = "--help", *rest: str) -> int | None:
    if command in ("-h", "--help", "--version"):
        print(__version__ if command == "--version" else usage())
        return 0
    if command not in COMMANDS:
        raise UserError(f"unknown command {brief(command)}; choose from {', '.join(COMMANDS)}")
    if command not in ("data", "stylize", "style-grid", "style-metrics"):  # whose tensors have too many sizes to reuse
        keep_freed_memory()
    return import_module(f"sagnet_rp.cli.{command.replace('-', '_')}").main(list(rest))


def exit_status(command: Callable[[], int | None]) -> int:
    """Run a command. A mistake is status 2, Ctrl-C is 130, and SIGTERM is 143."""
    try:
        with _sigterm_raises():
            status = command() or 0
            sys.stdout.flush()
            return status
    except BrokenPipeError:  # `| head` has seen enough
        return 141
    except BaseException as error:
        if stop := _interruption(error):
            _say("terminated" if isinstance(stop, Terminated) else "interrupted")
            return 143 if isinstance(stop, Terminated) else 130
        if (message := explain(error)) is None:
            raise
        _say(f"error: {message}")
        return 2
    finally:
        _drop_unwritable_output()


def explain(error: BaseException) -> str | None:
    """What the user can mend, or None for a fault of the program, which deserves its traceback."""
    if not isinstance(error, Exception):
        return None
    text = describe(error)
    if relayed := re.match(r"Caught \w+ in DataLoader worker.*?^[\w.]+(?:Error|Exception): (.*)", text, re.S | re.M):
        text = relayed[1].strip()
    if isinstance(error, UserError | OSError):
        return text
    if isinstance(error, UnicodeEncodeError) and error.reason == "surrogates not allowed":
        return f"{error.object[:300]}: a library that we use takes only UTF-8 names, so choose another name for this"
    if isinstance(error, MemoryError) or NO_MEMORY.search(text):
        return f"out of memory. {MEMORY_ADVICE}"
    if re.match(r"DataLoader worker .* (killed by signal|exited unexpectedly)", text):
        return f"a loader's worker was killed, most often for want of memory. {MEMORY_ADVICE}, or --data.workers 0"
    return text.splitlines()[0] if NO_ROOM.search(text) else None  # safetensors and others have their own errors


def _interruption(error: BaseException | None) -> KeyboardInterrupt | None:
    """Libraries put their own exception in the place of an interruption, as Lightning does with `sys.exit(1)`."""
    while error is not None and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error


@contextmanager
def _sigterm_raises() -> Iterator[None]:
    """So that a terminated command cleans up as an interrupted one does."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    process = os.getpid()

    def terminate(*_: object) -> None:
        if os.getpid() != process:  # a forked worker has nothing of its own to clean up
            os._exit(143)
        raise Terminated

    on_interrupt, on_terminate = signal.getsignal(signal.SIGINT), signal.signal(signal.SIGTERM, terminate)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, on_terminate)
        signal.signal(signal.SIGINT, on_interrupt)  # Lightning leaves it ignored


def _say(message: str) -> None:
    with suppress(OSError):
        print(printable(message, keep="\n"), file=sys.stderr)


def _drop_unwritable_output() -> None:
    """Python would try again as it exits, and complain."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def keep_freed_memory() -> None:
    """Only for a process that is ours alone: importing the library changes nothing.

    It reuses freed blocks. By default glibc maps each large tensor afresh, and every step faults its pages in again.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, -1)
