"""The real agents on Faust, with lists for topics, SQLite for the databases, and a clock moved by hand."""

import asyncio
import socket
from collections import defaultdict
from contextlib import asynccontextmanager
from dataclasses import dataclass
from types import SimpleNamespace

from agents.applier import Applier
from agents.apply.cycle import ApplyCycle
from agents.apply.dispatcher import CycleDispatcher
from agents.apply.outbound import OutboundSender
from agents.apply.start_offsets import StartOffsets
from agents.batcher import Batcher
from agents.decoding import RecordDecoder, cache_decoder
from agents.parts import add_agent
from agents.resolve.window import RowWindow
from agents.retrier import Retrier
from agents.rules.pace import LoadPace
from agents.runtime.context import Context
from agents.runtime.dispatcher import Dispatcher
from agents.runtime.flow import ApplierFlow, BatcherFlow, FlowControl
from agents.runtime.health import Health
from db.routing.path_index import PathIndex
from db.source import Source
from pipeline.config.settings import Settings
from pipeline.process.app import App
from tests.support.harness import CREATE_ITEM, ITEM_TYPES, Sql
from tests.support.stores import TOPIC_ID, open_store
from topics.cluster import Topic
from topics.consumer import Partition
from topics.gaps import Start


class ManualClock:
    def __init__(self):
        self.now, self._timers = 1_000_000, []

    def now_ms(self):
        return self.now

    def call_at(self, at_ms, callback):
        handle = asyncio.Handle(callback, (), asyncio.get_running_loop())
        self._timers.append((at_ms, handle, callback))
        return handle

    def advance(self, ms):
        self.now += ms
        due = sorted((timer for timer in self._timers if timer[0] <= self.now), key=lambda timer: timer[0])
        self._timers = [timer for timer in self._timers if timer[0] > self.now]
        for _, handle, callback in due:
            if not handle.cancelled():
                callback()


@dataclass
class ListRecord:
    _key: bytes | None
    _value: bytes | None
    _offset: int
    _at: int
    _headers: dict | None = None

    def __len__(self):
        return len(self._value or b"")

    def key(self):
        return self._key

    def value(self):
        return self._value

    def headers(self):
        return self._headers and list(self._headers.items())

    def offset(self):
        return self._offset

    def timestamp(self):
        return 1, self._at


class ListBroker:
    """Stands in for the producer, the consumers and the cluster. A consumer gets records only at `deliver`."""

    def __init__(self, clock):
        self.logs, self.offsets, self.outage = defaultdict(list), {}, None
        self._clock, self._cursors = clock, {}

    def append(self, topic, number, value, key=None, headers=None):
        log = self.logs[Partition(topic, number)]
        log.append(ListRecord(key, value, len(log), self._clock.now, headers))

    def deliver(self, dispatcher):
        for partition in dispatcher.queues:
            if (cursor := self._cursors.get(partition)) and (records := self.logs[partition][cursor.offset :]):
                cursor.offset = cursor.end = len(self.logs[partition])
                dispatcher.read(cursor, records, cursor.offset)

    async def confirmed(self, records, _on_each=None):
        if self.outage and records:
            raise self.outage
        for topic, key, value, number, headers in records:
            self.append(topic, max(0, number), value, key, headers)

    def seek(self, cursor):
        self._cursors[cursor.partition] = cursor

    def commit(self, cursor, offset, *_):
        self.offsets[cursor.partition] = offset

    def nudge(self):
        pass

    def resume_at(self, _group, topic, _topic_id, number):
        return self.offsets.get(Partition(topic, number), 0)

    def batcher_start(self, topic, _topic_id, number, _last_read):
        return Start(self.offsets.get(Partition(topic, number), 0))

    def start(self, _topic, _number, place):
        return Start(place.offset)

    def committed(self, *_):
        return {}


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.001)


@asynccontextmanager
async def running(folder, partitions=3, **sections):
    """Each agent owns every partition of its topic, and has found where to start."""
    sql = Sql(f"sqlite:///{folder}/source.db")
    sql(CREATE_ITEM)
    settings = Settings(source={"url": sql.url}, types=ITEM_TYPES, **sections)
    source, store = Source(settings.source, settings.types), open_store(f"sqlite:///{folder}/store.db")
    store.replica.establish("default", TOPIC_ID, dict.fromkeys(range(partitions), 0), {}, 0)
    store.definitions.declare(settings.types)
    store.definitions.adopt(source.shape("item"), store.definitions.all()["item"], [])
    store.replica.mark_filled()

    context, health, clock = Context(settings, ["batcher", "applier", "retrier"]), Health(), ManualClock()
    names, broker, flow = context.names, ListBroker(clock), ApplierFlow(context)
    topics = {"batcher": names.cache_messages, "applier": names.batches, "retrier": names.retry}
    context.layout = dict.fromkeys(topics.values(), Topic(TOPIC_ID, partitions))
    batcher = Batcher(
        context,
        RecordDecoder(cache_decoder(settings, lambda: PathIndex(source, settings.types)), names),
        broker,
        broker,
        clock,
        BatcherFlow(context),
    )
    starts, outbound = (
        StartOffsets(context, store, broker, broker, flow, health),
        OutboundSender(store, broker, names, "default"),
    )
    applier = Applier(context, store.partitions, ApplyCycle(source, store), starts, outbound, clock, flow.queues)
    dispatchers = {
        "batcher": Dispatcher("batcher", broker, batcher.flow, RowWindow, health, clock),
        "applier": CycleDispatcher("applier", broker, flow, LoadPace, health, clock),
        "retrier": Dispatcher("retrier", broker, FlowControl(context), lambda: None, health, clock),
    }

    async def work(role, ms=0):
        """Deliver the role's records, move the clock, and return once the agent has nothing in hand."""
        broker.deliver(dispatchers[role])
        await asyncio.sleep(0)
        clock.advance(ms)
        await until(lambda: is_idle(dispatchers[role]) or health.failure.done())

    with socket.create_server(("127.0.0.1", 0)) as listener:
        app = App(settings, listener, health.fail)
        add_agent(app, dispatchers["batcher"], batcher.run)
        add_agent(app, dispatchers["applier"], applier.run)
        add_agent(app, dispatchers["retrier"], Retrier(context, store.waiting, broker, clock).run)
        outcomes = []
        app.agents["applier"].add_sink(outcomes.append)
        await app.start()
        try:
            for role, topic in topics.items():
                for number in range(partitions):
                    dispatchers[role].assigned(Partition(topic, number))
                await work(role)
            await work("applier", 100)
            clock.advance(100)
            parts = {"sql": sql, "source": source, "store": store, "clock": clock, "broker": broker, "health": health}
            yield SimpleNamespace(
                **parts, context=context, names=names, dispatchers=dispatchers, work=work, outcomes=outcomes
            )
        finally:
            await app.stop()
            source.close()
            store.close()
    assert not health.failure.done(), health.failure.result()


def is_idle(dispatcher):
    return not (dispatcher.flow.workers.used or dispatcher._changed.is_set())
