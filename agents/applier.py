"""The applier: batch messages in, objects into the store. One group for each replica."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass

import faust
import structlog
from msgspec import Struct

from agents.apply.cycle import REFRESHES_PER_CYCLE, ApplyCycle, Outcome
from agents.apply.outbound import OutboundSender
from agents.apply.start_offsets import StartOffsets
from agents.rules.pace import next_read_size
from agents.runtime.context import Context
from agents.runtime.dispatcher import Dispatcher, Limits
from agents.runtime.partition_queue import PartitionQueue, Read
from agents.runtime.scheduler import PeriodicTask
from agents.settings import MAX_WORKERS
from db.store.partitions import PartitionState
from schemas.clock import now_ms
from schemas.errors import Unreadable
from schemas.messages import MORE_OF_THE_SAME, BatchMessage, Record
from schemas.single_object import BATCH_MESSAGE

log = structlog.get_logger()

_POLL_SECONDS = 0.25
_MAX_DUE_PAGE = 1000
_GATHER_MS = 500
_WARN_EVERY_MS = 60_000


@dataclass
class Pace:
    # The queue's share of `load.max_keys_per_second` is spent until then.
    next_load_at: int = 0
    gathering_until: int | None = None


class Applied(Struct):
    """One cycle that was written."""

    partition: int
    outcome: Outcome
    took_ms: float


def add_applier(app: faust.App, context: Context) -> Dispatcher[Pace]:
    applying = Applier(app, context)

    # Every worker that `apply.workers` may ask for is started, and the dispatcher's budget keeps the rest idle.
    @app.agent(applying.dispatcher.channel, name="applier", concurrency=MAX_WORKERS, sink=[log_turn])
    async def applier(reads: faust.StreamT[Read[Pace]]) -> AsyncIterator[Applied]:
        async for read in reads:
            for applied in await applying.dispatcher.handle(read, applying.work):
                yield applied
                # Faust keeps an idle worker's last value, and the batches are large.
                applied.outcome.batches = []

    return applying.dispatcher


def log_turn(applied: Applied) -> None:
    for batch in applied.outcome.batches:
        ops: Counter[str] = Counter()
        for group in batch.groups:
            ops[group.op] += len(group.ids)
        log.info(
            "Batch applied",
            batch=batch.id,
            partition=applied.partition,
            took_ms=round(applied.took_ms, 1),
            creates=ops["create"],
            updates=ops["update"],
            deletes=ops["delete"],
            refreshes=ops["refresh"],
        )
    if owed := [record for record in applied.outcome.checkpoint.outbound if record.value is not None]:
        for state, message in (("parked", "Changes go to retry"), ("dead", "Changes became dead letters")):
            ended = [one for one in applied.outcome.checkpoint.waiting if one.state == state]
            if ended and any((record.queue == "retry") == (state == "parked") for record in owed):
                first = ended[0]
                log.warning(message, count=len(ended), type=first.type, id=first.id, reason=first.reason)


class Applier:
    def __init__(self, app: faust.App, context: Context) -> None:
        self._context = context
        self._cycle = ApplyCycle(context.source, context.store, lambda: context.settings)
        self._warned_at = 0
        self._read_size = self._first_read_size = context.settings.apply.read_size
        limits = Limits(
            workers=lambda: context.settings.apply.workers,
            queued=lambda: context.settings.apply.queue_size,
            unacked=lambda: context.settings.apply.max_unacked,
            read_size=self._current_read_size,
            after_read=self._adapt_read_size,
        )
        group = context.names.applier_group(context.settings.replica.name)
        self.dispatcher = Dispatcher(app, context, "applier", group, [context.names.batches], limits, Pace)
        self._positions = StartOffsets(context, self.dispatcher)
        self._outbound = OutboundSender(context)
        self._loop = asyncio.get_running_loop()
        context.scheduler.add(
            PeriodicTask(self._find_work, _POLL_SECONDS, when=lambda: self.dispatcher.queues, idle_seconds=1.0)
        )

    async def work(self, read: Read[Pace]) -> list[Applied]:
        queue, started = read.queue, time.perf_counter()
        if queue.cursor is None or self._positions.must_skip(queue):
            await self._positions.place(queue)
            return []
        if self._gathers(read):
            return []
        self._note_unacked(read)
        state, outcome = await asyncio.to_thread(self._take_turn, read)
        if outcome is None:
            # The store is not where we left it: it was restored, or follows a new topic.
            self.dispatcher.seek(queue, None)
            queue.wake()
            return []

        checkpoint = outcome.checkpoint
        read.handled = sum(record.offset() < checkpoint.position for record in read.records)
        if checkpoint.position > queue.next_offset:
            self.dispatcher.seek(queue, checkpoint.position)
        if outcome.batches or checkpoint.position != queue.acknowledged:
            self.dispatcher.acknowledge(queue, checkpoint.position)
        if checkpoint.outbound:
            self._outbound.owed.add(queue.partition)

        more_refreshes = len(checkpoint.refreshes_done) == REFRESHES_PER_CYCLE or checkpoint.refreshes
        if more_refreshes and not self.dispatcher.draining:
            queue.wake()
        due_times = [one.due_at for one in checkpoint.waiting if one.due_at is not None]
        self._load_again(queue, min(due_times, default=None))
        self._load_again(queue, state.next_due)
        return [Applied(queue.partition, outcome, (time.perf_counter() - started) * 1000)]

    def _gathers(self, read: Read[Pace]) -> bool:
        """Under a backlog of hot objects, let batches pile up a little, so that one load serves them all."""
        queue, now = read.queue, now_ms()
        if read.records and read.records[-1].key() == MORE_OF_THE_SAME and not queue.records and self.dispatcher.room():
            queue.state.gathering_until = queue.state.gathering_until or now + _GATHER_MS
            if now < queue.state.gathering_until:
                queue.rest_until(now + _GATHER_MS // 20)
                return True
        queue.state.gathering_until = None
        return False

    def _note_unacked(self, read: Read[Pace]) -> None:
        limit, now = self._context.settings.apply.max_unacked, now_ms()
        if read.records and self.dispatcher.unacked.used >= limit and now > self._warned_at + _WARN_EVERY_MS:
            self._warned_at = now
            log.warning("apply.max_unacked is reached; further batches wait for the store", max_unacked=limit)

    def _take_turn(self, read: Read[Pace]) -> tuple[PartitionState, Outcome | None]:
        queue, now = read.queue, now_ms()
        state = self._context.store.partitions.state(queue.partition)
        if not state.filled or state.topic_id != queue.topic_id or state.position < queue.acknowledged:
            return state, None
        keys_per_second = self._context.settings.load.max_keys_per_second / max(1, len(self.dispatcher.queues))
        due_limit = max(1, min(_MAX_DUE_PAGE, int(keys_per_second / 4))) if now >= queue.state.next_load_at else 0
        outcome = self._cycle.take(state, self._batches(read.records, state), due_limit, now)
        if outcome.due_changes:
            queue.state.next_load_at = now + int(outcome.due_changes * 1000 / keys_per_second)
        return state, outcome

    def _batches(self, records: list[Record], state: PartitionState) -> Iterator[tuple[int, BatchMessage]]:
        for record in records:
            try:
                batch = BATCH_MESSAGE.decode(record.value() or b"")
            except Unreadable as error:
                gap = f"{self._context.names.batches}[{state.number}]@{record.offset()} is unreadable: {error}"
                log.error("A batch is unreadable; repairing from the source", gap=gap)
                batch = BatchMessage("unreadable", now_ms(), state.partitions, "", "", 0, -1, gap=gap)
            yield record.offset(), batch

    def _find_work(self) -> None:
        """Others leave work in the store: the retrier, the reconciler, a replay, the owner before us."""
        self._loop.call_soon_threadsafe(self._wake_for, self._context.store.partitions.states())

    def _wake_for(self, states: dict[int, PartitionState]) -> None:
        for queue in self.dispatcher.queues.values():
            if (state := states.get(queue.partition)) is None or not state.filled:
                continue
            if state.has_outbound:
                self._outbound.owed.add(queue.partition)
            if state.has_refreshes or queue.cursor is None or state.position < queue.acknowledged:
                queue.wake()
            self._load_again(queue, state.next_due)

    def _load_again(self, queue: PartitionQueue[Pace], due_at: int | None) -> None:
        if due_at is not None and not (queue.resting or self.dispatcher.draining):
            queue.wake_at(max(due_at, queue.state.next_load_at))

    def _current_read_size(self) -> int:
        settings = self._context.settings.apply
        if settings.read_size != self._first_read_size:
            self._read_size = self._first_read_size = settings.read_size
        return max(settings.read_min, min(settings.read_max, self._read_size))

    def _adapt_read_size(self, count: int) -> None:
        settings = self._context.settings.apply
        self._read_size = next_read_size(self._current_read_size(), count, settings.read_min, settings.read_max)
