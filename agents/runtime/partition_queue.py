"""One partition that a worker owns, and the records read from it that are not yet handled."""

import asyncio
from collections.abc import Callable, Sequence, Sized
from dataclasses import dataclass
from typing import Generic, TypeVar, cast

from schemas.clock import now_ms
from schemas.messages import Record
from topics.consumer import Cursor, Partition

S = TypeVar("S")

# Decoded, a megabyte of ids takes some tens of megabytes.
MAX_READ_BYTES = 1024 * 1024


def size_of(records: Sequence[Record]) -> int:
    return sum(map(len, cast(Sequence[Sized], records)))


class PartitionQueue(Generic[S]):
    """Touched only on the event loop, except for `state`, which belongs to the one read in flight."""

    def __init__(self, place: Partition, state: S, on_wake: "Callable[[PartitionQueue[S]], None]") -> None:
        self.place = place
        self.state = state
        # None until the agent has said where to start.
        self.cursor: Cursor | None = None
        self.topic_id = ""
        # Everything before this offset is durable downstream.
        self.acknowledged = 0
        self.records: list[Record] = []
        self.bytes = 0
        self.next_offset = 0
        self.busy = False
        self.revoked = False
        self.resting = False
        self.failures = 0
        self._on_wake = on_wake
        self._alarm: asyncio.TimerHandle | None = None
        self._alarm_at = 0

    @property
    def partition(self) -> int:
        return self.place.partition

    def wake(self) -> None:
        """Give the agent a read soon, even an empty one. A queue that rests waits for its alarm."""
        if not self.resting:
            self._on_wake(self)

    def wake_at(self, at_ms: int | None) -> None:
        if at_ms is not None and (self._alarm is None or at_ms < self._alarm_at):
            self.cancel_alarm()
            self._alarm_at = at_ms
            self._alarm = asyncio.get_running_loop().call_later((at_ms - now_ms() + 1) / 1000, self._ring)

    def rest_until(self, at_ms: int) -> None:
        """Take no read before then, whatever arrives."""
        self.resting = True
        self.wake_at(at_ms)

    def cancel_alarm(self) -> None:
        if self._alarm is not None:
            self._alarm.cancel()
            self._alarm = None

    def take(self, most: int) -> "Read[S]":
        count, size = len(self.records), self.bytes
        if count > most or size > MAX_READ_BYTES:
            count = min(most, max(1, count * MAX_READ_BYTES // max(size, MAX_READ_BYTES)))
            size = size_of(self.records[:count])
        records, self.records = self.records[:count], self.records[count:]
        self.bytes -= size
        return Read(self, self.cursor, records, self.records[0].offset() if self.records else self.next_offset, size)

    def _ring(self) -> None:
        self._alarm, self.resting = None, False
        self._on_wake(self)


@dataclass(eq=False)
class Read(Generic[S]):
    """What an agent gets: all that waited in one queue, in order. It is empty when only a timer has rung."""

    queue: PartitionQueue[S]
    cursor: Cursor | None
    records: list[Record]
    # The offset after these records.
    next_offset: int
    bytes: int
    # Records from this index on go back to the queue, for the next read.
    handled: int = 0
