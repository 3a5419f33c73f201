"""Speed settings that affect the whole process. Commands apply them, and the library never does."""

import atexit
import ctypes
import gc
import os
import platform
import sys


def keep_freed_memory() -> None:
    """Make glibc reuse large freed blocks of memory.

    Otherwise, mapping new memory for the embeddings' gradient takes a seventh of each training step on a CPU.
    """
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
        ctypes.CDLL(None).mallopt(mmap_max, 0)


def share_cores() -> None:
    """Limit OpenMP to the cores that this process may use. Call this before importing numpy or torch."""
    from loky import cpu_count

    if cpu_count() < (os.cpu_count() or 1):  # torch does not see CPU affinity or a container's quota.
        os.environ.setdefault("OMP_NUM_THREADS", str(cpu_count()))
    # A thread that spins while it waits holds the core that another run's thread needs.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


def collect_seldom() -> None:
    """Run the garbage collector less often. Scanning the libraries' objects takes a quarter of start-up and exit."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
