"""The retrier: holds each retry record until it is due, then hands its changes back to the applier."""

import asyncio
from collections.abc import AsyncIterator, Sequence

import faust
import structlog

from agents.runtime.context import Context
from agents.runtime.dispatcher import Dispatcher, Limits
from agents.runtime.partition_queue import PartitionQueue, Read
from schemas.clock import now_ms
from schemas.errors import Unreadable
from schemas.messages import Record, RetryMessage
from schemas.single_object import RETRY_MESSAGE

log = structlog.get_logger()

_RECORDS_HELD = 1000
_READ_SIZE = 100


def add_retrier(app: faust.App, context: Context) -> Dispatcher[None]:
    retrying = Retrier(app, context)
    workers = max(1, context.settings.retry.workers)

    @app.agent(retrying.dispatcher.channel, name="retrier", concurrency=workers, sink=[log_round])
    async def retrier(reads: faust.StreamT[Read[None]]) -> AsyncIterator[RetryMessage]:
        async for read in reads:
            for retry in await retrying.dispatcher.handle(read, retrying.work):
                yield retry

    return retrying.dispatcher


def log_round(retry: RetryMessage) -> None:
    log.info("Retry round starts", round=retry.round, type=retry.type, objects=len(retry.ids))


class Retrier:
    def __init__(self, app: faust.App, context: Context) -> None:
        self._context = context
        limits = Limits(
            workers=lambda: context.settings.retry.workers,
            queued=lambda: _RECORDS_HELD,
            unacked=lambda: _RECORDS_HELD,
            read_size=lambda: _READ_SIZE,
        )
        self._group = context.names.retrier_group(context.settings.replica.name)
        self.dispatcher = Dispatcher(app, context, "retrier", self._group, [context.names.retry], limits, lambda: None)

    async def work(self, read: Read[None]) -> list[RetryMessage]:
        queue = read.queue
        if queue.cursor is None:
            self.dispatcher.seek(queue, await asyncio.to_thread(self._find_start, queue))
            return []
        due, handled, next_due = await asyncio.to_thread(self._ring, read.records)
        read.handled = handled
        self.dispatcher.acknowledge(queue, read.next_offset if next_due is None else read.records[handled].offset())
        if next_due is not None:
            queue.rest_until(next_due)
        return due

    def _ring(self, records: Sequence[Record]) -> tuple[list[RetryMessage], int, int | None]:
        """Wakes what is due. Returns that, how many records are done with, and when the next is due."""
        settings, now = self._context.settings, now_ms()
        due, handled, next_due = [], 0, None
        for record in records:
            try:
                retry = RETRY_MESSAGE.decode(record.value() or b"")
            except Unreadable as error:
                log.warning("A retry record is unreadable and skipped", offset=record.offset(), reason=str(error))
            else:
                if retry.replica == settings.replica.name:
                    # A shorter `retry.interval_ms` also counts for rounds that are already waiting.
                    if (due_at := min(retry.due_at, retry.parked_at + settings.retry.interval_ms)) > now:
                        next_due = due_at
                        break
                    due.append(retry)
            handled += 1
        if due:
            self._context.store.waiting.wake(due, now)
        return due, handled, next_due

    def _find_start(self, queue: PartitionQueue[None]) -> int:
        """A gap here loses nothing: the changes are in the store, and the applier wakes those that are overdue."""
        cluster, (topic, partition) = self._context.cluster, queue.place
        queue.topic_id = self._context.layout[topic].id
        first = cluster.beginnings(topic, [partition])[partition]
        committed = cluster.committed(self._group, topic, [partition]).get(partition)
        if committed is None or not committed.is_in(queue.topic_id):
            return first
        return committed.offset if first <= committed.offset <= cluster.ends(topic, [partition])[partition] else first
