"""glibc settings for processes that are ours alone. Importing the library never applies them."""

import ctypes
import os
import platform

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
NO_SMALL_CACHES = "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0"


def keep_freed_memory() -> None:
    """Reuse freed blocks. By default glibc maps each large tensor afresh, and every step faults its pages in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, -1)


def compact_heap_variables() -> dict[str, str]:
    """For a new process that trains on a CPU. glibc reads them only at the start, and the user's own come last and win.

    Aligning a tensor leaves slivers beside it. While glibc caches those, the freed tensor's block cannot merge with its
    neighbours, and alone it is too small to be aligned again, so the heap grows.
    """
    return {"GLIBC_TUNABLES": ":".join(filter(None, (NO_SMALL_CACHES, os.environ.get("GLIBC_TUNABLES"))))}
