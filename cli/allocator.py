"""A setting for the whole process, which only a command may make."""

import ctypes
import platform
import sys


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks. Mapping the embedding gradient anew costs a seventh of each CPU step."""
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
        ctypes.CDLL(None).mallopt(mmap_max, 0)
