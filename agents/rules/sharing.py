"""Which ready partitions go through one apply cycle together, and when."""

from collections.abc import Sequence
from typing import Protocol, TypeVar

# Batch records with about as many objects as one statement should take.
FULL_BYTES = 80_000
# Under a trickle, cycles begin at least this far apart, so that each serves many partitions.
INTERVAL_MS = 3
# The next cycle waits for a running one, but no longer than this.
OVERLAP_MS = 50
# A cycle that fails, or takes longer than this, is done again with each of its partitions alone.
SLOW_MS = 500
ALONE_MS = 5_000


class Ready(Protocol):
    bytes: int
    alone_until: int


R = TypeVar("R", bound=Ready)


def next_cycle(ready: Sequence[R], most: int, now: int, not_before: int) -> list[R]:
    """Up to `most` of the partitions, which are in the order in which they became ready. None if they should wait."""
    if alone := [one for one in ready if now < one.alone_until]:
        return alone[:1]
    size = 0
    for count, one in enumerate(ready[:most], 1):
        if (size := size + one.bytes) >= FULL_BYTES:
            # Under a backlog waiting gains nothing, and one cycle can load while another writes.
            return list(ready[:count])
    return list(ready[:most]) if now >= not_before else []
