"""Where an applier starts reading. The store's position decides, and whatever it cannot reach is a gap."""

import asyncio
from functools import partial
from typing import Any

from agents.reconcile.gaps import repair_gap
from agents.runtime.context import Context
from agents.runtime.dispatcher import Dispatcher
from agents.runtime.partition_queue import PartitionQueue
from agents.runtime.scheduler import PeriodicTask
from db.store.partitions import PartitionState
from schemas.waiting import Checkpoint

_BACKLOG = "backlog"


class StartOffsets:
    def __init__(self, context: Context, dispatcher: Dispatcher[Any]) -> None:
        self._context = context
        self._dispatcher = dispatcher
        self._group = context.names.applier_group(context.settings.replica.name)
        # Partitions whose backlog is to be skipped, with the reason.
        self._overflowing: dict[int, str] = {}
        context.scheduler.add(PeriodicTask(self._check_backlog, 1.0, when=self._has_backlog_limit))

    def must_skip(self, queue: PartitionQueue[Any]) -> bool:
        return queue.partition in self._overflowing

    async def place(self, queue: PartitionQueue[Any]) -> None:
        """Start the queue, unless the first fill is still running: its pages need the fences to hold still."""
        start = await asyncio.to_thread(self._find_start, queue)
        self._overflowing.pop(queue.partition, None)
        self._dispatcher.seek(queue, start)
        if start is not None:
            self._dispatcher.acknowledge(queue, start)
            queue.wake()

    def _find_start(self, queue: PartitionQueue[Any]) -> int | None:
        context = self._context
        if queue.partition not in (states := context.store.partitions.states()):
            return None
        state = states[queue.partition]
        if not state.filled or state.topic_id != context.batch_topic.id:
            return None
        if queue.cursor is None and self._has_backlog_limit():
            self._check_backlog()
        start, gap = self._start_and_gap(queue, state)
        if gap is not None:
            commit = partial(context.store.partitions.commit, state.fences, [])
            repair_gap(context, gap, lambda scans: commit(Checkpoint(state.number, start, state.seen, scans=scans)))
        queue.topic_id = state.topic_id
        return start

    def _start_and_gap(self, queue: PartitionQueue[Any], state: PartitionState) -> tuple[int, str | None]:
        cluster, (topic, partition), position = self._context.cluster, queue.place, state.position
        first = cluster.beginnings(topic, [partition])[partition]
        end = cluster.ends(topic, [partition])[partition]
        if (overflow := self._overflowing.get(partition)) and position < end:
            return end, overflow
        if position < first:
            return first, f"{topic}[{partition}] lost offsets {position} to {first - 1} before they were read"
        if position > end:
            return first, f"{topic}[{partition}] ends before offset {position}, which had been applied"
        committed = cluster.committed(self._group, topic, [partition]).get(partition)
        reached = committed.offset if committed and committed.is_in(state.topic_id) else 0
        if max(reached, queue.acknowledged if queue.topic_id == state.topic_id else 0) > position:
            return position, f"the store is behind its group at {topic}[{partition}], so it was restored or cloned"
        return position, None

    def _has_backlog_limit(self) -> bool:
        limits = self._context.settings.backlog
        if limited := bool(limits.max_messages or limits.max_bytes):
            return limited
        self._context.health.clear(_BACKLOG)
        return False

    def _check_backlog(self) -> None:
        context, limits = self._context, self._context.settings.backlog
        states = context.store.partitions.states()
        ends = context.cluster.ends(context.names.batches, states)
        behind = {number: ends[number] - state.position for number, state in states.items() if state.filled}
        messages = sum(behind.values())
        # Until a batch has been read, its size is only a guess.
        size = int(messages * self._dispatcher.mean_record_bytes) if self._dispatcher.records_read else 0
        if limits.max_messages and messages > limits.max_messages:
            excess = f"{messages} batch messages are pending, past backlog.max_messages = {limits.max_messages}"
        elif limits.max_bytes and size > limits.max_bytes:
            excess = f"about {size} bytes are pending, past backlog.max_bytes = {limits.max_bytes}"
        else:
            context.health.clear(_BACKLOG)
            return
        context.health.report(_BACKLOG, "backlog_limit", excess)
        if limits.on_overflow == "resync":
            owned = [queue.partition for queue in list(self._dispatcher.queues.values())]
            self._overflowing.update({number: excess for number in owned if behind.get(number, 0) > 0})
