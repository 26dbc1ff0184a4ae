"""The retrier: holds each retry record until it is due, then hands its changes back to the applier."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator
from dataclasses import dataclass

import structlog

from agents.runtime.context import Context
from agents.runtime.partition_queue import RECOVERABLE, Outcome, Read
from db.store.waiting import WaitingChanges
from schemas.clock import Clock
from schemas.errors import Unreadable
from schemas.single_object import RETRY_MESSAGE
from topics.cluster import Cluster

log = structlog.get_logger()


@dataclass
class Retrier:
    context: Context
    waiting: WaitingChanges
    cluster: Cluster
    clock: Clock

    async def run(self, stream: AsyncIterable[list[Read[None]]]) -> AsyncIterator[Outcome[None]]:
        """The Faust agent."""
        async for [read] in stream:
            try:
                yield await asyncio.to_thread(self._retry if read.started else self._start, read)
            except RECOVERABLE as error:
                yield Outcome(read, error=error)

    def _retry(self, read: Read[None]) -> Outcome[None]:
        settings, now, due = self.context.settings, self.clock.now_ms(), []
        outcome = Outcome(read, len(read.records), acknowledge=read.next_offset)
        # 1. Take this replica's records, up to the first that is not due.
        for handled, record in enumerate(read.records):
            try:
                retry = RETRY_MESSAGE.decode(record.value() or b"")
            except Unreadable as error:
                log.warning("A retry record is unreadable and skipped", offset=record.offset(), reason=str(error))
                continue
            if retry.replica != settings.replica.name:
                continue
            # A shorter `retry.interval_ms` also counts for rounds that are already waiting.
            if (due_at := min(retry.due_at, retry.parked_at + settings.retry.interval_ms)) > now:
                outcome = Outcome(read, handled, acknowledge=record.offset(), pause_until=due_at)
                break
            due.append(retry)
        # 2. Make their changes due in the store, where the applier finds them.
        if due:
            self.waiting.wake(due, now)
        for retry in due:
            log.info("Retry round starts", round=retry.round, type=retry.type, objects=len(retry.ids))
        outcome.events = due
        return outcome

    def _start(self, read: Read[None]) -> Outcome[None]:
        """A gap here loses nothing: the changes are in the store, and the applier starts rounds that are overdue."""
        context, (topic, number) = self.context, read.partition
        group, topic_id = context.names.group("retrier", context.settings.replica.name), context.layout[topic].id
        start = self.cluster.resume_at(group, topic, topic_id, number)
        return Outcome(read, seek=start, topic_id=topic_id)
