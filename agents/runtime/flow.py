"""Flow control: how much each agent may hold, so that a backlog stays in Kafka. docs/tuning.md has the settings."""

from collections.abc import Callable, Sequence, Sized
from threading import Lock
from typing import Any, NamedTuple, cast

import structlog

from agents.runtime.context import Context
from agents.runtime.partition_queue import PartitionQueue
from schemas.clock import now_ms
from schemas.messages import Record
from topics.consumer import Partition

log = structlog.get_logger()

# Decoded, a megabyte of ids takes some tens of megabytes.
MAX_READ_BYTES = 1024 * 1024
_MAX_LINGER_MS = 15
_WARN_EVERY_MS = 60_000


def size_of(records: Sequence[Record]) -> int:
    return sum(map(len, cast(Sequence[Sized], records)))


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


class Limits(NamedTuple):
    # Partitions with the agent at once. With 0, each read is handled before the next is made.
    workers: int
    # Records with the agent, records that wait for it, and records in one read.
    unacked: int
    queued: int
    read_size: int


class FlowControl:
    """An agent's queues, and the count of what is in them. Its own limits are the retrier's."""

    def __init__(self, context: Context) -> None:
        self.queues: dict[Partition, PartitionQueue[Any]] = {}
        self.workers = Budget(lambda: max(1, self._limits().workers))
        self.unacked = Budget(lambda: self._limits().unacked)
        self.queued = Budget(lambda: self._limits().queued)
        # An equal share for each agent, so that an applier in an outage cannot starve the batcher beside it.
        shares = len(set(context.roles) - {"relay"})
        self.bytes = Budget(lambda: max(1, context.settings.flow.max_bytes // shares))
        self.records_read = self.records_handled = 0
        # Of recent records. It starts high, so that the first read is careful.
        self.mean_record_bytes = 16_384.0
        self.draining = False
        self._context = context

    def room(self) -> int:
        """Most records to read now."""
        limits = self._limits()
        if self.draining or (limits.workers == 0 and (self.queued.used or self.unacked.used)):
            return 0
        # A partition has one read in flight, so reading further ahead would only move the backlog into memory.
        useful = max(0, (len(self.queues) + 1) * MAX_READ_BYTES - self.bytes.used)
        fitting = -int(-min(self.bytes.room, useful) // self.mean_record_bytes)
        return max(0, min(limits.read_size, limits.queued - self.queued.used, fitting))

    def got(self, count: int) -> None:
        """How many the last read returned."""

    def linger_ms(self) -> float:
        """It saves most of the cost of a trickle, and must be short beside the window that the user has chosen."""
        return min(_MAX_LINGER_MS, self._context.settings.batch.delay_ms / 10)

    def admit(self, records: Sequence[Record]) -> int:
        """Count records as they leave the consumer. Returns their size."""
        if size := size_of(records):
            self.mean_record_bytes = max(1, size / len(records))
        self.queued.take(len(records))
        self.bytes.take(size)
        return size

    def drop(self, count: int, size: int) -> None:
        self.queued.give(count)
        self.bytes.give(size)

    def take(self, queue: PartitionQueue[Any]) -> tuple[list[Record], int]:
        """The records for one read, and their size."""
        count, size = len(queue.records), queue.bytes
        if count > self.unacked.room or size > MAX_READ_BYTES:
            count = min(self.unacked.room, max(1, count * MAX_READ_BYTES // max(size, MAX_READ_BYTES)))
            size = size_of(queue.records[:count])
        records, queue.records = queue.records[:count], queue.records[count:]
        queue.bytes, queue.busy = queue.bytes - size, True
        self.workers.take(1)
        self.unacked.take(len(records))
        self.queued.give(len(records))
        return records, size

    def give_back(self, queue: PartitionQueue[Any], records: list[Record], size: int, handled: int) -> None:
        """After a read. What was not handled is first in the queue again."""
        left = records[handled:]
        queue.records[:0] = left
        queue.bytes, queue.busy = queue.bytes + size_of(left), False
        self.records_handled += handled
        self.queued.take(len(left))
        self.bytes.give(size - size_of(left))
        self.unacked.give(len(records))
        self.workers.give(1)

    def _limits(self) -> Limits:
        return Limits(self._context.settings.retry.workers, 1000, 1000, 100)


class BatcherFlow(FlowControl):
    # Until the first read shows otherwise, take records to be packed as the client packs them.
    changes_per_record = 200.0

    def _limits(self) -> Limits:
        """`batch.queue_size` counts changes, those in open windows too."""
        settings = self._context.settings.batch
        changes = settings.queue_size - sum(queue.state.objects for queue in list(self.queues.values()))
        queued = -int(-changes // self.changes_per_record) - self.unacked.used
        return Limits(settings.workers, settings.queue_size, queued, settings.read_size)


class ApplierFlow(FlowControl):
    _size = _first_size = _warned_at = 0

    def got(self, count: int) -> None:
        self._size = (size := self._limits().read_size) + (100 if count >= size else -50)

    def take(self, queue: PartitionQueue[Any]) -> tuple[list[Record], int]:
        records, size = super().take(queue)
        if records and not self.unacked.room and now_ms() > self._warned_at + _WARN_EVERY_MS:
            self._warned_at, limit = now_ms(), self.unacked.limit()
            log.warning("apply.max_unacked is reached; further batches wait for the store", max_unacked=limit)
        return records, size

    def _limits(self) -> Limits:
        settings = self._context.settings.apply
        if settings.read_size != self._first_size:
            self._size = self._first_size = settings.read_size
        read_size = max(settings.read_min, min(settings.read_max, self._size))
        return Limits(settings.workers, settings.max_unacked, settings.queue_size, read_size)
