"""The retrier: holds each retry record until it is due, then hands its changes back to the applier."""

import asyncio
from collections.abc import AsyncIterator, Sequence

import faust
import structlog

from agents.runtime.context import Context
from agents.runtime.dispatcher import Limits, Stage
from agents.runtime.partition_queue import Lane, Read
from schemas.clock import now_ms
from schemas.errors import Unreadable
from schemas.messages import Record, RetryMessage
from schemas.single_object import RETRY_MESSAGE

log = structlog.get_logger()

_RECORDS_HELD = 1000
_READ_SIZE = 100


def add_retrier(app: faust.App, context: Context) -> Stage[None]:
    retrying = Retrying(app, context)
    workers = max(1, context.settings.retry.workers)

    @app.agent(retrying.stage.channel, name="retrier", concurrency=workers, sink=[log_round])
    async def retrier(reads: faust.StreamT[Read[None]]) -> AsyncIterator[RetryMessage]:
        async for read in reads:
            for alarm in await retrying.stage.handle(read, retrying.work):
                yield alarm

    return retrying.stage


def log_round(alarm: RetryMessage) -> None:
    log.info("Retry round starts", round=alarm.round, type=alarm.type, objects=len(alarm.ids))


class Retrying:
    def __init__(self, app: faust.App, context: Context) -> None:
        self._context = context
        limits = Limits(
            workers=lambda: context.settings.retry.workers,
            queued=lambda: _RECORDS_HELD,
            unacked=lambda: _RECORDS_HELD,
            read_size=lambda: _READ_SIZE,
        )
        self._group = context.names.retrier_group(context.settings.replica.name)
        self.stage = Stage(app, context, "retrier", self._group, [context.names.retry], limits, lambda: None)

    async def work(self, read: Read[None]) -> list[RetryMessage]:
        lane = read.lane
        if lane.cursor is None:
            self.stage.seek(lane, await asyncio.to_thread(self._find_start, lane))
            return []
        due, handled, next_due = await asyncio.to_thread(self._ring, read.records)
        read.handled = handled
        self.stage.acknowledge(lane, read.next_offset if next_due is None else read.records[handled].offset())
        if next_due is not None:
            lane.rest_until(next_due)
        return due

    def _ring(self, records: Sequence[Record]) -> tuple[list[RetryMessage], int, int | None]:
        """Wakes what is due. Returns that, how many records are done with, and when the next is due."""
        settings, now = self._context.settings, now_ms()
        due, handled, next_due = [], 0, None
        for record in records:
            try:
                alarm = RETRY_MESSAGE.decode(record.value() or b"")
            except Unreadable as error:
                log.warning("A retry record is unreadable and skipped", offset=record.offset(), reason=str(error))
            else:
                if alarm.replica == settings.replica.name:
                    # A shorter `retry.interval_ms` also counts for rounds that are already waiting.
                    if (due_at := min(alarm.due_at, alarm.parked_at + settings.retry.interval_ms)) > now:
                        next_due = due_at
                        break
                    due.append(alarm)
            handled += 1
        if due:
            self._context.store.waiting.wake(due, now)
        return due, handled, next_due

    def _find_start(self, lane: Lane[None]) -> int:
        """A gap here loses nothing: the changes are in the store, and the applier wakes those that are overdue."""
        cluster, (topic, partition) = self._context.cluster, lane.place
        lane.topic_id = self._context.layout[topic].id
        first = cluster.beginnings(topic, [partition])[partition]
        committed = cluster.committed(self._group, topic, [partition]).get(partition)
        if committed is None or not committed.is_in(lane.topic_id):
            return first
        return committed.offset if first <= committed.offset <= cluster.ends(topic, [partition])[partition] else first
