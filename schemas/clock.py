"""Times are whole milliseconds since the epoch, because they are stored and shared between machines."""

import asyncio
import time
from collections.abc import Callable


def now_ms() -> int:
    return time.time_ns() // 1_000_000


class Clock:
    """The agents' time. A test gives them one that it moves by hand."""

    now_ms = staticmethod(now_ms)
    sleep = staticmethod(time.sleep)

    def call_at(self, at_ms: int, callback: Callable[[], object]) -> asyncio.Handle:
        """On the running event loop."""
        return asyncio.get_running_loop().call_later(at_ms / 1000 - time.time(), callback)
