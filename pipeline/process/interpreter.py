"""Python's and the allocator's defaults, adjusted for a few threads that each move many small objects."""

import ctypes
import gc
import platform

_M_ARENA_MAX = -8


def tune_the_interpreter() -> None:
    # A read makes thousands of objects that die with it. Collecting after every 700 took a tenth of our time.
    gc.set_threshold(100_000)
    if platform.libc_ver()[0] == "glibc":
        # By default each thread keeps its own freed memory, which adds up to tens of megabytes.
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 2)
