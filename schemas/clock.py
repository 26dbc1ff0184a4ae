"""Times are whole milliseconds since the epoch, because they are stored and shared between machines."""

import time


def now_ms() -> int:
    return time.time_ns() // 1_000_000
