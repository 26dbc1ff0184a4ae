"""Connects a consumer to a Faust channel: one read in flight for each partition, within the flow limits."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import faust

from agents.runtime.context import Context
from agents.runtime.partition_queue import MAX_READ_BYTES, PartitionQueue, Read, S, size_of
from schemas.clock import now_ms
from schemas.errors import BadData, Conflict, Outage
from schemas.messages import Record
from topics.budget import Budget
from topics.consumer import Cursor, GroupConsumer, Partition

R = TypeVar("R")

_MAX_BACKOFF_MS = 2_000


@dataclass
class Limits:
    """Functions, because most of these are live settings."""

    workers: Callable[[], int]
    # Records read but not yet given to a worker.
    queued: Callable[[], int]
    # Records given to workers and not yet handled.
    unacked: Callable[[], int]
    read_size: Callable[[], int]
    after_read: Callable[[int], None] = lambda count: None


class Dispatcher(Generic[S]):
    def __init__(
        self,
        app: faust.App,
        context: Context,
        name: str,
        group: str,
        topics: list[str],
        limits: Limits,
        new_state: Callable[[], S],
    ) -> None:
        self.name = name
        self.channel = app.channel()
        self.queues: dict[Partition, PartitionQueue[S]] = {}
        self.limits = limits
        self.workers = Budget(lambda: max(1, limits.workers()))
        self.queued = Budget(limits.queued)
        self.unacked = Budget(limits.unacked)
        # An equal share for each dispatcher, so that an applier in an outage cannot starve the batcher beside it.
        shares = len(set(context.roles) - {"relay"})
        self.bytes = Budget(lambda: max(1, context.settings.flow.max_bytes // shares))
        self.records_read = 0
        self.records_handled = 0
        # Of recent records. It starts high, so that the first read is careful.
        self.mean_record_bytes = 16_384.0
        self.draining = False
        self.consumer = GroupConsumer(context.cluster.clients, group, topics, self)
        self._context = context
        self._new_state = new_state
        self._loop = asyncio.get_running_loop()
        self._ready: dict[PartitionQueue[S], None] = {}
        self._changed = asyncio.Event()
        app.task(traced=False)(self._dispatch)

    # For the agent.

    async def handle(self, read: Read[S], work: Callable[[Read[S]], Awaitable[list[R]]]) -> list[R]:
        """Do the work. What it leaves unhandled, in an outage too, stays first in the queue."""
        queue, activity = read.queue, self._activity(read.queue)
        self._context.scheduler.note_work()
        try:
            results = [] if queue.revoked else await work(read)
        except Conflict:
            results = []
            self._want(queue)
        except (Outage, BadData) as outage:
            results = []
            self._context.health.report_outage(activity, outage)
            queue.failures += 1
            queue.rest_until(now_ms() + min(_MAX_BACKOFF_MS, 50 << min(queue.failures, 10)))
        else:
            self._context.health.clear(activity)
            queue.failures = 0
        self._release(read)
        return results

    def seek(self, queue: PartitionQueue[S], offset: int | None) -> None:
        """Forget what was read, and read on from this offset. With None, the agent must place the queue again."""
        self._give_back(len(queue.records), queue.bytes)
        queue.records, queue.bytes = [], 0
        queue.cursor = None if offset is None else Cursor(queue.place, offset)
        if queue.cursor is not None and not queue.revoked:
            queue.next_offset = queue.acknowledged = queue.cursor.offset
            self.consumer.seek(queue.cursor)

    def acknowledge(self, queue: PartitionQueue[S], offset: int) -> None:
        """Move the group's offset. Call it only when the work before `offset` is durable."""
        if queue.cursor is not None:
            queue.acknowledged = offset
            self.consumer.commit(queue.cursor, offset, queue.topic_id)

    # For the worker.

    def wake_all(self) -> None:
        for queue in self.queues.values():
            queue.resting = False
            queue.wake()
        self.consumer.nudge()

    async def drain(self, deadline: float) -> None:
        """Stop reading, finish what was read until the monotonic deadline, and leave the group."""
        self.draining = True
        self.wake_all()
        while time.monotonic() < deadline and any(self._working(queue) for queue in self.queues.values()):  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        await asyncio.to_thread(self.consumer.close, 2.0)

    # For the consumer, in its thread.

    def assigned(self, place: Partition) -> None:
        self._loop.call_soon_threadsafe(self._add_queue, place)

    def revoked(self, place: Partition) -> None:
        self._loop.call_soon_threadsafe(self._remove_queue, place)

    def read(self, cursor: Cursor, records: Sequence[Record], next_offset: int) -> None:
        size = size_of(records)
        if records:
            self.mean_record_bytes = max(1, size / len(records))
        self.queued.take(len(records))
        self.bytes.take(size)
        self._loop.call_soon_threadsafe(self._arrive, cursor, records, next_offset, size)

    def failed(self, error: BaseException) -> None:
        self._context.fail(error)

    def room(self) -> int:
        synchronous = self.limits.workers() == 0
        if self.draining or (synchronous and (self.queued.used or self.unacked.used)):
            return 0
        # A queue takes one read at a time, so reading further ahead would only move the backlog into memory.
        useful = max(0, (len(self.queues) + 1) * MAX_READ_BYTES - self.bytes.used)
        fitting = -int(-min(self.bytes.room, useful) // self.mean_record_bytes)
        return min(self.limits.read_size(), self.queued.room, fitting)

    def got(self, count: int) -> None:
        self.limits.after_read(count)

    # On the event loop.

    async def _dispatch(self) -> None:
        while await self._changed.wait():
            self._changed.clear()
            for queue in list(self._ready):
                if not (self.workers.room and self.unacked.room) or self._context.failure.done():
                    break
                if queue in self._ready and not queue.busy:
                    await self.channel.put(self._begin(queue))  # type: ignore[arg-type]

    def _begin(self, queue: PartitionQueue[S]) -> Read[S]:
        del self._ready[queue]
        queue.cancel_alarm()
        queue.busy = True
        read = queue.take(self.unacked.room)
        self.workers.take(1)
        self.unacked.take(len(read.records))
        self._give_back(len(read.records), 0)
        return read

    def _release(self, read: Read[S]) -> None:
        queue = read.queue
        left = read.records[read.handled :] if read.cursor is queue.cursor else []
        size = size_of(left)
        queue.records[:0] = left
        queue.bytes += size
        queue.busy = False
        self.records_handled += len(read.records) - len(left)
        self.queued.take(len(left))
        self.unacked.give(len(read.records))
        self.workers.give(1)
        self._give_back(0, read.bytes - size)
        # Faust keeps each agent's last value alive.
        read.records = []
        if queue.resting:
            self._ready.pop(queue, None)
        elif queue.records:
            self._want(queue)
        if queue.revoked:
            self._context.health.clear(self._activity(queue))
        self._changed.set()

    def _arrive(self, cursor: Cursor, records: Sequence[Record], next_offset: int, size: int) -> None:
        queue = self.queues.get(cursor.place)
        if queue is None or queue.cursor is not cursor:
            self._give_back(len(records), size)
            return
        self.records_read += len(records)
        queue.records += records
        queue.bytes += size
        queue.next_offset = next_offset
        queue.wake()

    def _add_queue(self, place: Partition) -> None:
        self.queues[place] = PartitionQueue(place, self._new_state(), self._want)
        self.queues[place].wake()

    def _remove_queue(self, place: Partition) -> None:
        queue = self.queues.pop(place)
        queue.revoked = True
        queue.cancel_alarm()
        self._ready.pop(queue, None)
        self.seek(queue, None)
        self._context.health.clear(self._activity(queue))

    def _want(self, queue: PartitionQueue[S]) -> None:
        if not queue.revoked:
            self._ready[queue] = None
            self._changed.set()

    def _give_back(self, records: int, size: int) -> None:
        self.queued.give(records)
        self.bytes.give(size)
        self.consumer.nudge()

    def _working(self, queue: PartitionQueue[S]) -> bool:
        return not queue.failures and (queue.busy or queue in self._ready)

    def _activity(self, queue: PartitionQueue[S]) -> str:
        return f"{self.name} {queue.place.topic}[{queue.partition}]"
