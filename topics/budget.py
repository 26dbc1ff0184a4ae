"""The one mechanism behind every flow limit."""

from collections.abc import Callable
from threading import Lock


class Budget:
    """Counts what is in use against a limit that may change at any time.

    Nothing blocks here. Whoever produces asks for `room` first, so the limit is passed by one read at most.
    """

    def __init__(self, limit: Callable[[], int]) -> None:
        self.limit = limit
        self.used = 0
        self._lock = Lock()

    @property
    def room(self) -> int:
        return max(0, self.limit() - self.used)

    def take(self, amount: int) -> None:
        with self._lock:
            self.used += amount

    def give(self, amount: int) -> None:
        self.take(-amount)
