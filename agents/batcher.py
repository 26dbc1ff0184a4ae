"""The batcher: cache messages in, batch messages out. One group serves all replicas.

It decodes each read into its partition's window. When the window closes, it has the resolver turn the window's rows
into objects, sends the objects as batches, and only then acknowledges the records.
"""

import asyncio
import random
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain

import structlog

from agents.decoding import RecordDecoder, send_letters
from agents.resolve.window import ResolveRequest, RowWindow, Unresolved
from agents.runtime.context import Context
from agents.runtime.flow import BatcherFlow
from agents.runtime.partition_queue import RECOVERABLE, Outcome, Read
from schemas.batch_records import batch_headers
from schemas.clock import Clock
from schemas.errors import Outage
from schemas.fan_outs import FanOut, in_parts
from schemas.messages import MORE_OF_THE_SAME, REWOUND, BatchMessage, Group, Record
from schemas.single_object import BATCH_MESSAGE
from topics.consumer import Partition
from topics.gaps import GapFinder, Start
from topics.placement import partitions_of
from topics.producer import OnConfirmed, Outgoing, RecordProducer

log = structlog.get_logger()

# So many plain changes take a few milliseconds. A thread would hold the GIL for as long, and cost half as much again.
_ON_THE_LOOP = 4_000


@dataclass
class Batcher:
    context: Context
    decoder: RecordDecoder
    gaps: GapFinder
    producer: RecordProducer
    clock: Clock
    flow: BatcherFlow
    on_sent: OnConfirmed = None
    # Puts a request on the resolver's channel. None without source.url.
    ask_resolver: Callable[[ResolveRequest], Awaitable[object]] | None = None

    async def run(self, stream: AsyncIterable[list[Read[RowWindow]]]) -> AsyncIterator[Outcome[RowWindow]]:
        """The Faust agent."""
        async for [read] in stream:
            try:
                yield await (self._batch(read) if read.started else self._start(read))
            except RECOVERABLE as error:
                yield Outcome(read, error=error)

    async def _batch(self, read: Read[RowWindow]) -> Outcome[RowWindow]:
        window, handled = read.state, len(read.records)
        # 1. Decode. A record that cannot be read becomes a dead letter.
        for start in range(0, handled, _ON_THE_LOOP):
            await self._add(read, read.records[start : start + _ON_THE_LOOP])

        # 2. Wait, unless the window is full, is old enough, or holds up a barrier.
        settings = self.context.settings.batch
        closes_at = window.closes_at(settings.delay_ms, settings.max_size, read.behind)
        if closes_at is None:
            return Outcome(read, handled, acknowledge=read.next_offset)
        if closes_at > self.clock.now_ms() and not (read.draining or read.hurried):
            return Outcome(read, handled, run_at=closes_at)

        # 3. Turn rows into the objects that show them.
        fan_outs = await self._resolve(read)

        # 4. Send each object once, to its own partition of the batch topic.
        small = window.changes <= _ON_THE_LOOP
        records, sent = self._encode(read) if small else await asyncio.to_thread(self._encode, read)
        try:
            await self.producer.confirmed([*records, *self._encode_fan_outs(read, fan_outs)], self.on_sent)
        except Outage as outage:
            # Some of it may have arrived. Reading it all again is safe: an applier knows a change that it has seen.
            return Outcome(read, seek=read.acknowledged, error=outage)
        finally:
            window.clear()
        for record, batch in zip(records, sent, strict=True):
            log.debug("Batch sent", batch=batch.id, partition=record.partition, objects=batch.size)
        return Outcome(read, handled, acknowledge=read.next_offset, events=sent)

    async def _add(self, read: Read[RowWindow], records: Sequence[Record]) -> None:
        def add(groups: list[Group], unresolved: Unresolved) -> None:
            times = self.clock.now_ms(), records[0].timestamp()[1]
            read.state.add(groups, *times)
            read.state.hold(unresolved, *times)
            changes = sum(len(group.ids) for group in groups) + sum(len(change.rows) for change in unresolved.rows)
            self.flow.changes_per_record = max(1, changes / len(records))

        if (groups := self.decoder.decode_singles(records)) is None:
            origin = read.partition, read.topic_id
            groups, unresolved, letters = await asyncio.to_thread(self.decoder.decode, *origin, records)
            await send_letters(self.producer, letters)
            await asyncio.to_thread(add, groups, unresolved)
        else:
            add(groups, Unresolved([], self.decoder.leading_on(groups, records)))
            if len(records) == _ON_THE_LOOP:
                await asyncio.sleep(0)

    async def _resolve(self, read: Read[RowWindow]) -> list[FanOut]:
        if (work := read.state.take_unresolved()) is None or self.ask_resolver is None:
            return []
        request = ResolveRequest(work, asyncio.get_running_loop().create_future())
        await self.ask_resolver(request)
        groups, fan_outs = await request.answer
        for group in groups:
            # The window's first, so that a change that is merged with one of these keeps its own.
            group.offsets = [read.acknowledged] * len(group.ids)
        read.state.add(groups, self.clock.now_ms())
        return fan_outs

    def _encode_fan_outs(self, read: Read[RowWindow], fan_outs: list[FanOut]) -> list[Outgoing]:
        context, partitions, records = self.context, self.context.batch_topic.partitions, []
        origin = read.partition.topic, read.topic_id, read.partition.number, -1
        for order in chain.from_iterable(map(in_parts, fan_outs)):
            batch = BatchMessage(_new_id(), read.state.announced_at, partitions, *origin, fan_out=order)
            records.append(Outgoing(context.names.batches, None, BATCH_MESSAGE.encode(batch), 0, batch_headers(batch)))
        return records

    def _encode(self, read: Read[RowWindow]) -> tuple[list[Outgoing], list[BatchMessage]]:
        context, window, partitions = self.context, read.state, self.context.batch_topic.partitions
        key = MORE_OF_THE_SAME if read.behind and window.repeats else None
        placed = window.batches(partial(partitions_of, partitions=partitions), context.settings.batch.max_size)
        records, sent = [], []
        for partition, batches in placed.items():
            for groups in batches:
                # With the window's last batch, an applier has seen every change up to this offset.
                through = read.next_offset - 1 if groups is batches[-1] else -1
                origin = read.partition.topic, read.topic_id, read.partition.number, through
                batch = BatchMessage(_new_id(), window.announced_at, partitions, *origin, groups)
                value = BATCH_MESSAGE.encode(batch)
                records.append(Outgoing(context.names.batches, key, value, partition, batch_headers(batch)))
                sent.append(batch)
        return records, sent

    async def _start(self, read: Read[RowWindow]) -> Outcome[RowWindow]:
        """At the group's offset. If the log no longer has that, every replica is told of the gap."""
        context, (topic, number) = self.context, read.partition
        if topic not in context.layout:
            raise Outage("broker", f"{topic} is not known yet")
        topic_id = context.layout[topic].id
        start = await asyncio.to_thread(self.gaps.batcher_start, topic, topic_id, number, read.last_read.get(topic_id))
        if start.gap is not None:
            await self.producer.confirmed(self.gap_markers(read.partition, topic_id, start), self.on_sent)
        return Outcome(read, seek=start.offset, topic_id=topic_id, mark=start.mark, acknowledge=start.offset)

    def gap_markers(self, partition: Partition, topic_id: str, start: Start) -> list[Outgoing]:
        log.warning("Cache messages were lost; every replica repairs itself from the source", gap=start.gap)
        name, now, partitions = _new_id(), self.clock.now_ms(), self.context.batch_topic.partitions
        origin, markers = (partition.topic, topic_id, partition.number, REWOUND if start.rewound else -1), []
        # One partition orders the repair, but each has its own note of the offsets that it has seen.
        for to in range(partitions if start.rewound else 1):
            marker = BatchMessage(name, now, partitions, *origin, gap=None if to else start.gap)
            markers.append(Outgoing(self.context.names.batches, None, BATCH_MESSAGE.encode(marker), to))
        return markers


def _new_id() -> str:
    # It only names a batch in the logs. `secrets` would give up the GIL each time.
    return random.randbytes(6).hex()
