"""Settings for the whole process, which only a command may make."""

import atexit
import ctypes
import gc
import os
import platform
import sys


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks. Mapping the embedding gradient anew costs a seventh of each CPU step."""
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
        ctypes.CDLL(None).mallopt(mmap_max, 0)


def share_cores() -> None:
    """Call before numpy or torch is imported, which is when they read these."""
    from loky import cpu_count

    if cpu_count() < (os.cpu_count() or 1):  # Affinity or a container's quota, which torch does not see.
        os.environ.setdefault("OMP_NUM_THREADS", str(cpu_count()))
    # A thread that spins while it waits holds the core that another run's thread needs.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


def collect_seldom() -> None:
    """Searching the libraries' lasting objects for cycles takes a quarter of a start and an exit."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
