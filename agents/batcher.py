"""The batcher: cache messages in, batch messages out. One group serves all replicas."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import faust
import structlog
from msgspec import Struct

from agents.decoding import RecordDecoder
from agents.rules.window import Window
from agents.runtime.context import Context
from agents.runtime.dispatcher import Dispatcher, Limits
from agents.runtime.partition_queue import PartitionQueue, Read
from schemas.clock import now_ms
from schemas.errors import Outage
from schemas.messages import MORE_OF_THE_SAME, BatchMessage, Group, Record
from schemas.single_object import BATCH_MESSAGE
from topics.placement import partitions_of
from topics.producer import Outgoing

log = structlog.get_logger()

# Changes for each object, past which a backlog is one of hot objects.
_REPEATING = 1.2
# So many plain changes take a few milliseconds. A thread would hold the GIL for as long, and cost half as much again.
_ON_THE_LOOP = 4_000


@dataclass
class Filling:
    """A queue's open window."""

    window: Window = field(default_factory=Window)
    changes: int = 0
    objects: int = 0
    announced_at: int = 0


class Sent(Struct):
    """A batch that the broker has confirmed."""

    id: str
    partition: int
    objects: int
    announced_at: int
    opened_at: int


def add_batcher(app: faust.App, context: Context) -> Dispatcher[Filling]:
    batching = Batcher(app, context)
    workers = max(1, context.settings.batch.workers)

    @app.agent(batching.dispatcher.channel, name="batcher", concurrency=workers, sink=[log_sent])
    async def batcher(reads: faust.StreamT[Read[Filling]]) -> AsyncIterator[Sent]:
        async for read in reads:
            for sent in await batching.dispatcher.handle(read, batching.work):
                yield sent

    return batching.dispatcher


def log_sent(sent: Sent) -> None:
    log.debug("Batch sent", batch=sent.id, partition=sent.partition, objects=sent.objects)


class Batcher:
    def __init__(self, app: faust.App, context: Context) -> None:
        self._context = context
        self._decoder = RecordDecoder(context)
        # Until the first read shows otherwise, take records to be packed as the client packs them.
        self._changes_per_record = 200.0
        limits = Limits(
            workers=lambda: context.settings.batch.workers,
            queued=self._records_that_fit,
            unacked=lambda: context.settings.batch.queue_size,
            read_size=lambda: context.settings.batch.read_size,
        )
        names = context.names
        self.dispatcher: Dispatcher[Filling] = Dispatcher(
            app, context, "batcher", names.batcher_group, names.inputs, limits, Filling
        )

    async def work(self, read: Read[Filling]) -> list[Sent]:
        queue = read.queue
        if queue.cursor is None:
            await self._place(queue)
            return []
        letters = await self._take_in(read)
        read.handled = len(read.records)
        settings = self._context.settings.batch
        closes_at = queue.state.window.closes_at(settings.delay_ms, settings.max_size)
        behind = read.next_offset < queue.cursor.end if queue.cursor else False
        if closes_at is not None and not behind:
            # With nothing more to read, time that the first change spent in Kafka counts towards the delay.
            closes_at = min(closes_at, queue.state.announced_at + settings.delay_ms)
        try:
            await self._decoder.post(letters)
            if closes_at is not None and closes_at > now_ms() and not self.dispatcher.draining:
                queue.wake_at(closes_at)
                return []
            sent = [] if closes_at is None else await self._close(queue, read.next_offset - 1, behind)
        except Outage:
            # Some of it may have arrived. Reading it all again is safe: an applier knows a change that it has seen.
            queue.state = Filling()
            self.dispatcher.seek(queue, queue.acknowledged)
            raise
        self.dispatcher.acknowledge(queue, read.next_offset)
        return sent

    async def _take_in(self, read: Read[Filling]) -> list[Outgoing]:
        """Add the read's changes to the window. Returns the dead letters for the rest."""
        queue, letters = read.queue, []
        for start in range(0, len(read.records), _ON_THE_LOOP):
            records = read.records[start : start + _ON_THE_LOOP]
            if (groups := self._decoder.decode_singles(records)) is not None:
                self._fill(queue.state, groups, records)
                await asyncio.sleep(0)
            else:
                letters += await asyncio.to_thread(self._decode_and_fill, queue, records)
        return letters

    def _decode_and_fill(self, queue: PartitionQueue[Filling], records: Sequence[Record]) -> list[Outgoing]:
        groups, letters = self._decoder.decode(queue.place, queue.topic_id, records)
        self._fill(queue.state, groups, records)
        return letters

    def _fill(self, filling: Filling, groups: list[Group], records: Sequence[Record]) -> None:
        now = now_ms()
        if filling.window.opened_at is None:
            timestamp = records[0].timestamp()[1]
            filling.announced_at = timestamp if 0 < timestamp < now else now
        filling.window.add(groups, now)
        filling.objects = len(filling.window)
        changes = sum(len(group.ids) for group in groups)
        filling.changes += changes
        self._changes_per_record = max(1, changes / len(records))

    async def _close(self, queue: PartitionQueue[Filling], through: int, behind: bool) -> list[Sent]:
        repeating = queue.state.changes > _REPEATING * queue.state.objects
        key = MORE_OF_THE_SAME if behind and repeating else None
        encode = partial(self._encode, queue, through, key)
        records, sent = encode() if queue.state.changes <= _ON_THE_LOOP else await asyncio.to_thread(encode)
        await self._context.send(records)
        queue.state = Filling()
        return sent

    def _encode(
        self, queue: PartitionQueue[Filling], through: int, key: bytes | None
    ) -> tuple[list[Outgoing], list[Sent]]:
        context, filling = self._context, queue.state
        partitions = context.batch_topic.partitions
        place = partial(partitions_of, partitions=partitions)
        records, sent = [], []
        for partition, batches in filling.window.batches(place, context.settings.batch.max_size).items():
            for groups in batches:
                batch = self._new_batch(
                    queue, filling.announced_at, partitions, through if groups is batches[-1] else -1
                )
                batch.groups = groups
                records.append(Outgoing(context.names.batches, key, BATCH_MESSAGE.encode(batch), partition))
                sent.append(Sent(batch.id, partition, batch.size, filling.announced_at, filling.window.opened_at or 0))
        return records, sent

    async def _place(self, queue: PartitionQueue[Filling]) -> None:
        start, gap = await asyncio.to_thread(self._find_start, queue)
        if gap is not None:
            log.warning("Cache messages were lost; every replica repairs itself from the source", gap=gap)
            marker = self._new_batch(queue, now_ms(), self._context.batch_topic.partitions, through=-1)
            marker.gap = gap
            await self._context.send([Outgoing(self._context.names.batches, None, BATCH_MESSAGE.encode(marker), 0)])
        self.dispatcher.seek(queue, start)
        self.dispatcher.acknowledge(queue, start)

    def _find_start(self, queue: PartitionQueue[Filling]) -> tuple[int, str | None]:
        cluster, (topic, partition) = self._context.cluster, queue.place
        if topic not in self._context.layout:
            raise cluster.clients.outage(f"{topic} is not known yet")
        queue.topic_id = self._context.layout[topic].id
        committed = cluster.committed(cluster.names.batcher_group, topic, [partition]).get(partition)
        first = cluster.beginnings(topic, [partition])[partition]
        if committed and not committed.is_in(queue.topic_id):
            return first, f"{topic} was deleted and created again"
        start = committed.offset if committed else 0
        if start < first:
            return first, f"{topic}[{partition}] lost offsets {start} to {first - 1} before they were read"
        if start > cluster.ends(topic, [partition])[partition]:
            return first, f"{topic}[{partition}] ends before offset {start}, which had been read"
        return start, None

    def _records_that_fit(self) -> int:
        in_windows = sum(queue.state.objects for queue in list(self.dispatcher.queues.values()))
        changes = self._context.settings.batch.queue_size - in_windows
        return -int(-changes // self._changes_per_record) - self.dispatcher.unacked.used

    @staticmethod
    def _new_batch(queue: PartitionQueue[Filling], announced_at: int, partitions: int, through: int) -> BatchMessage:
        topic, partition = queue.place
        return BatchMessage(secrets.token_hex(6), announced_at, partitions, topic, queue.topic_id, partition, through)
