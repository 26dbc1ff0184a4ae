"""How much to read at once."""

from dataclasses import dataclass

from schemas.limits import PAGE_BYTES
from schemas.objects import LoadResult

# Until a load has found a document.
_UNSEEN_OBJECTS = 256
_MAX_DUE_PAGE = 1000
_GATHER_MS = 500
# A shared cycle that takes longer is done again, with each of its partitions alone.
SLOW_MS = 500
LONGEST_PAGE_INTERVAL = 0.05
# Of a core, that a steady stream of small pages may cost.
_BUSY_SHARE = 0.7


@dataclass
class LoadPace:
    """How often one partition loads."""

    # Its share of `load.max_keys_per_second` is spent until then.
    next_load_at: int = 0
    # None at first, and after an outage.
    working_since: int | None = None
    # The settings whose delays its waiting changes are known to have.
    timed_with: object = None
    _gathering_until: int = 0

    def due_limit(self, keys_per_second: float, now: int) -> int:
        """Most waiting changes to load now."""
        return max(1, min(_MAX_DUE_PAGE, int(keys_per_second / 4))) if now >= self.next_load_at else 0

    def spend(self, keys: int, keys_per_second: float, now: int) -> None:
        if keys:
            self.next_load_at = now + int(keys * 1000 / keys_per_second)

    def gather_until(self, hot: bool, now: int) -> int | None:
        """Under a backlog of hot objects, batches pile up a little, so that one load serves them all."""
        until = (self._gathering_until or now + _GATHER_MS) if hot else 0
        self._gathering_until = until if now < until else 0
        return now + _GATHER_MS // 20 if self._gathering_until else None


@dataclass
class RelayPace:
    """The least time from one small page of captured changes to the next.

    Every later step takes a page as soon as it comes. If pages come faster than the process can finish one, all
    steps run at once and take turns at the interpreter, and each change takes several times as long.
    """

    # The process's, at the last page.
    _cpu_seconds: float | None = None
    _seconds_a_page: float = 0

    def interval(self, least: float, cpu_seconds: float) -> float:
        """In seconds. Call it once for each page."""
        spent = 0 if self._cpu_seconds is None else min(cpu_seconds - self._cpu_seconds, LONGEST_PAGE_INTERVAL)
        self._cpu_seconds = cpu_seconds
        self._seconds_a_page += (spent - self._seconds_a_page) / 4
        return max(least, min(LONGEST_PAGE_INTERVAL, self._seconds_a_page / _BUSY_SHARE))


class PageSize:
    """Objects in one load or scan: as many as fit a few megabytes, going by the documents seen last."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._fitting = _UNSEEN_OBJECTS
        self.objects = min(most, 16)

    def learn(self, loaded: LoadResult) -> int:
        """Returns the size of the load's documents."""
        size = sum(map(len, loaded.documents))
        if size:
            self._fitting = PAGE_BYTES * len(loaded.documents) // size
        # A few small documents say little about the next thousands.
        self.objects = max(1, min(self._most, self._fitting, self.objects * 16))
        return size
