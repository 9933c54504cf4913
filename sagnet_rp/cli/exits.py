"""How a command ends: a short message and an exit status for all that is no fault of the program."""

import errno
import os
import re
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from sagnet_rp.errors import Terminated, UserError, describe
from sagnet_rp.files.text import printable

NO_MEMORY = re.compile(r"out of memory|can't allocate memory|not enough memory|bad_alloc|can't start new thread", re.I)
NO_ROOM = re.compile("|".join(os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)))
MEMORY_ADVICE = "Use smaller pictures or batches (--data.size, --data.per_domain, --size), or fewer jobs at once"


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
