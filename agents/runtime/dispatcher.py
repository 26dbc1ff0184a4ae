"""Between a Kafka consumer and a Faust agent: it queues records by partition, hands out reads, and acts on outcomes.

A partition has one read with the agent at a time, so its records are handled in order. partition_queue.py
describes each field of a `Read` and an `Outcome`.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic

from agents.runtime.flow import FlowControl
from agents.runtime.health import Health
from agents.runtime.partition_queue import Outcome, PartitionQueue, Read, S
from schemas.clock import Clock
from schemas.errors import Conflict
from schemas.marks import Mark
from schemas.messages import Record
from topics.consumer import Cursor, GroupConsumer, Partition

_MAX_BACKOFF_MS = 2_000


@dataclass(eq=False)
class Dispatcher(Generic[S]):
    name: str
    consumer: GroupConsumer
    flow: FlowControl
    # Makes the agent's state for a partition.
    new_state: Callable[[], S]
    health: Health
    clock: Clock

    def __post_init__(self) -> None:
        self.queues: dict[Partition, PartitionQueue[S]] = self.flow.queues
        self._loop = asyncio.get_running_loop()
        # In the order in which they became ready.
        self._ready: dict[PartitionQueue[S], None] = {}
        # Each read that is with the agent: its queue and its size.
        self._in_flight: dict[Read[S], tuple[PartitionQueue[S], int]] = {}
        self._changed = asyncio.Event()
        # It outlives an assignment: what was read and never acknowledged may be the only proof of a gap.
        self._last_read: dict[Partition, dict[str, Mark]] = {}

    # 1. The consumer calls these, in its own thread.

    def assigned(self, partition: Partition) -> None:
        self._loop.call_soon_threadsafe(self._add_queue, partition)

    def revoked(self, partition: Partition) -> None:
        self._loop.call_soon_threadsafe(self._remove_queue, partition)

    def read(self, cursor: Cursor, records: Sequence[Record], next_offset: int) -> None:
        self._loop.call_soon_threadsafe(self._enqueue, cursor, records, next_offset, self.flow.admit(records))

    def failed(self, error: BaseException) -> None:
        self.health.fail(error)

    # 2. Reads go to the agent's channel.

    async def dispatch(self, put: Callable[[Any], Awaitable[object]]) -> None:
        while await self._changed.wait():
            self._changed.clear()
            while self.flow.workers.room and self.flow.unacked.room and not self.health.failure.done():
                if not (reads := self._next_reads([queue for queue in self._ready if not queue.busy])):
                    break
                self.health.note_work()
                self.consumer.nudge()
                await put(reads)

    def _next_reads(self, ready: list[PartitionQueue[S]]) -> list[Read[S]]:
        """One partition at a time. The applier's dispatcher overrides this, to give it all that are ready."""
        return list(map(self._take, ready[:1]))

    def _take(self, queue: PartitionQueue[S]) -> Read[S]:
        del self._ready[queue]
        queue.cancel_timer()
        records, size = self.flow.take(queue)
        next_offset = queue.records[0].offset() if queue.records else queue.next_offset
        behind = queue.cursor is not None and next_offset < queue.cursor.end
        read = Read(
            *(queue.partition, queue.state, records, next_offset),
            started=queue.cursor is not None,
            acknowledged=queue.acknowledged,
            topic_id=queue.topic_id,
            behind=behind,
            can_grow=not queue.records and self.flow.room() > 0,
            draining=self.flow.draining,
            last_read=self._last_read.get(queue.partition, {}),
            hurried=queue.acknowledged < queue.awaited and (next_offset >= queue.awaited or not behind),
        )
        self._in_flight[read] = queue, size
        return read

    # 3. The agent's outcomes come back: this is its sink.

    def finish(self, outcome: Outcome[S]) -> None:
        if outcome.read in self._in_flight:
            self._act_on(outcome)
        # Faust keeps each agent's last value alive.
        outcome.read.records = []

    def _act_on(self, outcome: Outcome[S]) -> None:
        queue, size = self._in_flight.pop(outcome.read)
        self.flow.give_back(queue, outcome.read.records, size, outcome.handled)
        self.consumer.nudge()
        self._changed.set()
        if self.queues.get(queue.partition) is not queue:
            self._seek(queue, None)
            return
        queue.topic_id = outcome.topic_id or queue.topic_id
        if outcome.topic_id is not None:
            queue.mark, queue.cursor = outcome.mark, None
        elif outcome.handled:
            queue.mark = Mark.of(outcome.read.records[outcome.handled - 1])
        if outcome.restart or outcome.seek is not None:
            self._seek(queue, outcome.seek)
        if outcome.acknowledge is not None and queue.cursor is not None:
            was_awaited, queue.acknowledged = queue.acknowledged < queue.awaited, outcome.acknowledge
            self.consumer.commit(queue.cursor, outcome.acknowledge, queue.topic_id, queue.mark)
            if was_awaited:
                self.consumer.commit_now()

        pause_until = outcome.pause_until
        if outcome.error is None:
            queue.failures = 0
            self.health.clear(self._activity(queue))
        elif not isinstance(outcome.error, Conflict):
            queue.failures += 1
            self.health.report_outage(self._activity(queue), outcome.error)
            pause_until = self.clock.now_ms() + min(_MAX_BACKOFF_MS, 50 << min(queue.failures, 10))
        if pause_until is not None:
            self._ready.pop(queue, None)
            queue.cancel_timer()
            self._wake_at(queue, pause_until)
            queue.paused = queue not in self._ready
        elif queue.records or outcome.error:
            self._wake(queue)
        elif outcome.run_at is not None:
            self._wake_at(queue, outcome.run_at)

    # For the worker.

    def wake_at(self, times: Mapping[Partition, int]) -> None:
        """Give each partition a read by its time, even an empty one. May be called from any thread."""

        def wake() -> None:
            for partition, at in times.items():
                if (queue := self.queues.get(partition)) and not (queue.paused or self.flow.draining):
                    self._wake_at(queue, at)

        self._loop.call_soon_threadsafe(wake)

    def hurry(self, partition: Partition, end: int) -> bool:
        """Bring the group's offset to `end` soon. From any thread. Returns whether the partition is ours."""

        def hurry() -> None:
            if queue := self.queues.get(partition):
                queue.awaited = max(queue.awaited, end)
                if queue.acknowledged >= end:
                    self.consumer.commit_now()
                elif not queue.paused:
                    self._wake(queue)

        if is_ours := partition in self.queues:
            self._loop.call_soon_threadsafe(hurry)
        return is_ours

    def former_marks(self) -> dict[Partition, dict[str, Mark]]:
        """The last records read in partitions that are no longer ours, by the topic's id. From any thread."""
        return {partition: marks for partition, marks in self._last_read.copy().items() if partition not in self.queues}

    def forget_marks(self, checked: Mapping[Partition, dict[str, Mark]]) -> None:
        """From any thread. One that has been replaced since stays."""

        def forget() -> None:
            for partition, marks in checked.items():
                if self._last_read.get(partition) is marks:
                    del self._last_read[partition]

        self._loop.call_soon_threadsafe(forget)

    def wake_all(self) -> None:
        for queue in self.queues.values():
            self._wake(queue)
        self.consumer.nudge()

    async def drain(self, deadline_ms: int) -> None:
        """Stop reading, finish what was read until the deadline, and leave the group."""
        self.flow.draining = True
        self.wake_all()
        while self.clock.now_ms() < deadline_ms and any(  # noqa: ASYNC110
            not queue.failures and (queue.busy or queue in self._ready) for queue in self.queues.values()
        ):
            await asyncio.sleep(0.02)
        await asyncio.to_thread(self.consumer.close, 2.0)

    # The queues.

    def _add_queue(self, partition: Partition) -> None:
        self.queues[partition] = queue = PartitionQueue(partition, self.new_state())
        self._wake(queue)

    def _remove_queue(self, partition: Partition) -> None:
        queue = self.queues.pop(partition)
        queue.cancel_timer()
        self._ready.pop(queue, None)
        self._seek(queue, None)
        self.health.forget(self._activity(queue))

    def _enqueue(self, cursor: Cursor, records: Sequence[Record], next_offset: int, size: int) -> None:
        queue = self.queues.get(cursor.partition)
        if queue is None or queue.cursor is not cursor:
            self.flow.drop(len(records), size)
            self.consumer.nudge()
            return
        self.flow.records_read += len(records)
        queue.records += records
        queue.bytes, queue.next_offset = queue.bytes + size, next_offset
        if not queue.paused:
            self._wake(queue)

    def _seek(self, queue: PartitionQueue[S], offset: int | None) -> None:
        self.flow.drop(len(queue.records), queue.bytes)
        mark = queue.cursor.mark if queue.cursor else queue.mark
        if queue.cursor and mark and offset is None:
            self._last_read[queue.partition] = {queue.topic_id: mark}
        queue.records, queue.bytes, queue.cursor = [], 0, None
        if offset is not None:
            self._last_read.pop(queue.partition, None)
            queue.cursor = Cursor(queue.partition, offset, mark=mark)
            queue.next_offset = queue.acknowledged = offset
            self.consumer.seek(queue.cursor)

    def _wake(self, queue: PartitionQueue[S]) -> None:
        queue.cancel_timer()
        queue.paused, self._ready[queue] = False, None
        self._changed.set()

    def _wake_at(self, queue: PartitionQueue[S], at_ms: int) -> None:
        if at_ms <= self.clock.now_ms():
            self._wake(queue)
        elif queue.timer is None or at_ms < queue.timer_at:
            queue.cancel_timer()
            queue.timer, queue.timer_at = self.clock.call_at(at_ms, partial(self._wake, queue)), at_ms

    def _activity(self, queue: PartitionQueue[S]) -> str:
        return f"{self.name} {queue.partition.topic}[{queue.partition.number}]"
