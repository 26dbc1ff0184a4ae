"""The parts of a worker, and how they are wired to each other and to Faust."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import faust
import structlog

from agents.applier import Applier
from agents.apply.cycle import ApplyCycle
from agents.apply.dispatcher import FULL_BYTES, CycleDispatcher
from agents.apply.outbound import OutboundSender
from agents.apply.start_offsets import StartOffsets
from agents.batcher import Batcher
from agents.decoding import RecordDecoder, cache_decoder
from agents.export.dispatcher import ExportDispatcher
from agents.export.follower import SinkFollower
from agents.exporter import Exporter
from agents.log_relay import LogRelay
from agents.monitors.capture import CaptureMonitor
from agents.monitors.catch_up import CatchUpMonitor
from agents.monitors.dead_letters import DeadLetterMonitor
from agents.monitors.definitions import DefinitionMonitor
from agents.monitors.figures import Sampler
from agents.monitors.former_partitions import FormerPartitionMonitor
from agents.monitors.heartbeat import HeartbeatSender
from agents.monitors.identity import IdentityMonitor
from agents.monitors.log_capture import LogCaptureMonitor
from agents.monitors.outbox_claim import OutboxClaim
from agents.monitors.sent_batches import SentBatchMonitor
from agents.monitors.signatures import SignatureMonitor
from agents.monitors.sinks import SinkMonitor
from agents.monitors.source import HistoryMonitor
from agents.monitors.topics import TopicMonitor
from agents.reconcile.arrival import Arrivals
from agents.reconcile.audit import Audit
from agents.reconcile.capture_gaps import CaptureGaps
from agents.reconcile.capture_queue import CaptureQueue
from agents.reconcile.freshness import Freshness
from agents.reconcile.gaps import repair_gap
from agents.reconcile.guard import MassDeleteMonitor
from agents.reconcile.log_queue import capture_queue
from agents.reconcile.runner import ScanRunner
from agents.reconcile.source_barrier import SourceBarrier
from agents.relay import Relay
from agents.resolve.fan_outs import FanOutRunner
from agents.resolve.window import RowWindow
from agents.resolver import Resolver
from agents.retrier import Retrier
from agents.rules.pace import LoadPace
from agents.runtime.context import Context
from agents.runtime.dispatcher import Dispatcher
from agents.runtime.flow import ApplierFlow, BatcherFlow, FlowControl
from agents.runtime.health import Health
from agents.runtime.hurry import HurryHandler
from agents.runtime.sinks import open_sink
from agents.settings import MAX_WORKERS, AgentSettings
from db.capture import Capture
from db.log import source_log
from db.outbox import Outbox
from db.outbox.owner import Ownership
from db.routing.path_index import PathIndex
from db.settings import TypeSettings
from db.source import Source
from db.source.inspector import SourceInspector
from db.store import Store
from schemas.clock import Clock
from schemas.control import Starting
from schemas.errors import Refused
from topics.bookmark import Bookmark
from topics.cluster import Cluster
from topics.consumer import GroupConsumer, Partition
from topics.control import Control, control_record
from topics.embedded import EmbeddedBroker
from topics.gaps import GapFinder, Start
from topics.producer import RecordProducer

log = structlog.get_logger()


def add_agent(app: faust.App, dispatcher: Dispatcher[Any], agent: Callable[..., Any], *sinks: Any) -> None:
    """Reads go from the dispatcher to the agent on a channel, and outcomes come back through a sink."""
    # `apply.workers` is live, and a slow cycle that was taken back still occupies an actor.
    actors = MAX_WORKERS + 8 if dispatcher.name == "applier" else dispatcher.flow.workers.limit()
    _add_on_channel(app, dispatcher.name, agent, actors, dispatcher.dispatch, [dispatcher.finish, *sinks])


def _add_on_channel(
    app: faust.App, name: str, agent: Callable[..., Any], actors: int, feed: Callable[..., Any], sinks: list[Any]
) -> None:
    channel = app.channel()
    app.agent(channel, name=name, concurrency=actors, sink=sinks)(agent)

    @app.task(traced=False)  # type: ignore[untyped-decorator]
    async def dispatch() -> None:
        await feed(channel.put)


@dataclass
class Parts:
    context: Context
    # The worker's settings, with these live ones laid over them.
    with_live: Callable[[Mapping[str, Any]], AgentSettings]
    show_progress: Callable[[], None] = lambda: None
    embedded: EmbeddedBroker | None = None
    health: Health = field(default_factory=Health)
    clock: Clock = field(default_factory=Clock)
    settings_folder: Path = Path()
    dispatchers: dict[str, Dispatcher[Any]] = field(default_factory=dict)
    # In a batcher that has source.url.
    resolver: Resolver | None = None
    # None without a sink.
    exporter: Exporter | None = None
    # Called on the event loop whenever the applier may have written.
    after_cycles: list[Callable[[], None]] = field(default_factory=list)
    _live: Mapping[str, Any] = field(default_factory=dict)

    # Only the roles that use these need their settings.

    @cached_property
    def source(self) -> Source:
        return Source(self.context.settings.source, self.context.settings.types)

    @cached_property
    def paths(self) -> PathIndex:
        return PathIndex(self.source, self.context.settings.types)

    @cached_property
    def inspector(self) -> SourceInspector:
        return SourceInspector(self.source.database, self.context.settings.held_types)

    @cached_property
    def captured(self) -> CaptureQueue:
        return capture_queue(self.context.settings, self.source.database, lambda: self.cluster)

    @cached_property
    def capture_gaps(self) -> CaptureGaps:
        return CaptureGaps(self.context.settings, self.source.database, self.control.log_coverage)

    @cached_property
    def store(self) -> Store:
        return Store(self.context.settings.store)

    def make(self, app: faust.App, run_now: Callable[[str], None]) -> None:
        """Make the parts that the roles need. Nothing runs yet. `run_now` takes a periodic task's name."""
        context, health, clock = self.context, self.health, self.clock
        settings, names, roles, replica = context.settings, context.names, context.roles, context.settings.replica.name
        self.cluster = cluster = Cluster(settings.kafka)
        self.producer = producer = RecordProducer(cluster.clients)
        self.control = control = Control(cluster)

        store = self.store if "applier" in roles else None
        uses_source = {"applier", "relay"} & set(roles)
        limit = settings.capture.max_slot_lag_bytes
        self.sampler = Sampler(store, self.source.database, self.captured, limit) if uses_source else Sampler(store)
        starting = Starting(settings.replica.name if context.has_store else None, settings.deploy.grace_ms)
        self.heartbeat = HeartbeatSender(
            context, cluster, control, producer, health, [self.sampler.contribute], starting
        )
        self.dead_letters = DeadLetterMonitor(context, cluster, store)
        self.topics = TopicMonitor(context, cluster, self._rejoin)
        if context.has_store:
            self.identity = IdentityMonitor(context, self.store, cluster, control, producer)
            self.heartbeat.contributors.append(self.identity.contribute)
            self.catch_up = CatchUpMonitor(context, cluster, self.store, self.sampler.captured)

        def add(kind: type[Dispatcher[Any]], role: str, flow: FlowControl, state: Callable[[], Any]) -> Dispatcher[Any]:
            marks = names.marks_group if role == "batcher" else None
            group, topics = names.group(role, replica), names.consumed_by(role)
            consumer = GroupConsumer(cluster.clients, group, topics, flow, marks, prompt=role == "batcher")
            return self.dispatchers.setdefault(role, kind(role, consumer, flow, state, health, clock))

        if "batcher" in roles:
            to_resolver: Callable[[Any], Awaitable[object]] | None = None
            if (paths := self._paths_if_usable()) is not None:
                requests = app.channel()
                self.resolver, to_resolver = Resolver(context, paths, self._source_may_lag), requests.put
                app.agent(requests, name="resolver", concurrency=max(1, settings.batch.workers))(self.resolver.run)
            decoder = RecordDecoder(cache_decoder(settings, lambda: self.paths), names, paths)
            self.heartbeat.contributors.append(decoder.contribute)
            self.sent = SentBatchMonitor(context, cluster, producer)
            self.batcher = batcher = Batcher(
                context,
                decoder,
                GapFinder(cluster),
                producer,
                clock,
                BatcherFlow(context),
                self.sent.note,
                to_resolver,
            )
            add_agent(app, add(Dispatcher, "batcher", batcher.flow, RowWindow), batcher.run)
        if store is not None:
            while_running = Arrivals(self.source, store, cluster, self.captured, lambda: context.started)
            self.history = HistoryMonitor(context, self.source, self.inspector, store, while_running)
            self.heartbeat.contributors.append(self.history.contribute)
            flow, outbound = ApplierFlow(context), OutboundSender(store, producer, names, replica)
            cycle = ApplyCycle(self.source, store, self.history)
            starts = StartOffsets(context, store, cluster, GapFinder(cluster), flow, health)
            self.applier = Applier(context, store.partitions, cycle, starts, outbound, clock, flow.queues)
            self._wire_exporter(app, store)
            cycles = cast(CycleDispatcher[LoadPace], add(CycleDispatcher, "applier", flow, LoadPace))
            cycles.has_one_writer = store.database.dialect == "sqlite"
            add_agent(app, cycles, self.applier.run, self._after_cycle)
            self.definitions = DefinitionMonitor(context, self.source, store, control, health)
            self.signatures = SignatureMonitor(context, self.inspector, store, self.definitions)
            arrivals = Arrivals(self.source, store, cluster, self.captured, self.owns_partition_0)
            self.scans = ScanRunner(
                context, self.source, store, arrivals, health, self.owns_partition_0, self.history.follow
            )
            self.audit = Audit(context, self.source, store, arrivals, health, self.owns_partition_0)
            self.fan_outs = FanOutRunner(context, self.paths, store, health, self.owns_partition_0, self.find_work)
            self.mass_deletes = MassDeleteMonitor(context, self.source, store)
        if "retrier" in roles:
            retrier = Retrier(context, self.store.waiting, cluster, clock)
            add_agent(app, add(Dispatcher, "retrier", FlowControl(context), lambda: None), retrier.run)
        self.relay = self.log_relay = None
        if "relay" in roles and settings.source.may_lag:
            log.info("The relay is off, because the source is a read replica; an outbox needs one on the primary")
        elif "relay" in roles:
            database = self.source.database
            claim = OutboxClaim(Ownership(database), cluster, self.settings_folder)
            self.relay = Relay(context, Outbox(database), claim, producer, health, clock)
            self.capture = CaptureMonitor(Capture(database), settings.types, health, self.capture_gaps.wrong_method)
            if settings.capture.method == "log":
                monitor = self.log_monitor(settings.types, relays=True)
                self.log_relay = LogRelay(context, monitor, cluster, Bookmark(cluster), producer, health, clock)

        loop = asyncio.get_running_loop()

        def wake(task: str) -> None:
            if task == "relay" and self.relay is not None:
                self.relay.hurry()
            loop.call_soon_threadsafe(run_now, task)

        self.hurry = HurryHandler(context, cluster, producer, self.dispatchers, wake, self.relay is not None)
        if context.has_store:
            source = captured = None
            if settings.source.url is not None:
                source, captured = SourceBarrier(self.source, self.store, self.capture_gaps), self.captured
            self.freshness = Freshness(context, cluster, self.store, source, captured, self.hurry.ask, health)

    def _after_cycle(self, _: object) -> None:
        for listener in self.after_cycles:
            listener()

    def _wire_exporter(self, app: faust.App, store: Store) -> None:
        context, names = self.context, list(self.context.settings.sinks)
        self.sinks = SinkMonitor(context, store, self.control, self.health)
        self.heartbeat.contributors.append(self.sinks.contribute)
        self.exports = exports = ExportDispatcher(
            names, self.health, lambda: context.started, lambda: context.settings.batch
        )
        if names:
            self.after_cycles.append(exports.wake)
            followers = {
                name: SinkFollower(name, open_sink(name, context.settings), store, lambda: context.settings)
                for name in names
            }
            store.partitions.recent.is_kept = True
            self.exporter = Exporter(followers, self._started_partitions)
            self.heartbeat.contributors.append(self.exporter.contribute)
            _add_on_channel(app, "exporter", self.exporter.run, len(names), exports.dispatch, [exports.finish])

    def log_monitor(self, types: Mapping[str, TypeSettings], relays: bool) -> LogCaptureMonitor:
        database, prefix = self.source.database, self.context.settings.kafka.prefix
        return LogCaptureMonitor(source_log(database, prefix), types, self.health, relays, self.control.log_coverage)

    def succeed_log(self) -> None:
        if self.relay is None or Bookmark(self.cluster).is_fresh():
            return
        forgotten = control_record(self.cluster, "capture", "log", None)
        self.capture.succeed_log(self.relay.order_resync, lambda: self.producer.send([forgotten]).result())

    def check_ready(self) -> None:
        identity, held = self.store.replica.identity(), self.context.settings.held_types
        self.context.ready = bool(identity and identity.filled) and self.store.definitions.in_force(held)

    def _paths_if_usable(self) -> PathIndex | None:
        """A batcher needs no source, unless it has rows to resolve."""
        types = self.context.settings.types
        try:
            return self.paths
        except Refused as mistake:
            for name in (name for name, one in types.items() if one.embed or one.followed_dependencies):
                raise Refused(
                    f"types.{name} shows rows of other tables, so a batcher needs the source: {mistake}"
                ) from None
            return None

    def former_partitions(self, role: str) -> FormerPartitionMonitor:
        def tell_replicas(partition: Partition, topic_id: str, start: Start) -> None:
            self.producer.send(self.batcher.gap_markers(partition, topic_id, start), self.sent.note).result()

        def repair_replica(_partition: Partition, _topic_id: str, start: Start) -> None:
            repair_gap(self.store, self.context.settings.retry_policy, str(start.gap))

        repair = tell_replicas if role == "batcher" else repair_replica
        return FormerPartitionMonitor(self.context, GapFinder(self.cluster), self.dispatchers[role], repair)

    def find_work(self) -> None:
        self.dispatchers["applier"].wake_at(self.applier.find_work())

    def _source_may_lag(self) -> bool:
        return self.context.settings.source.may_lag or bool(self.inspector.is_standby)

    def trim_change_log(self) -> None:
        self.store.changes.trim(self.clock.now_ms() - self.context.settings.changes.retention_ms)

    def _started_partitions(self) -> list[int]:
        """Of the applier's. Before it starts on one, it has checked that the store was not restored."""
        return [partition.number for partition, queue in self.dispatchers["applier"].queues.items() if queue.cursor]

    def keeps_up_with_changes(self) -> bool:
        """The applier is neither idle nor behind."""
        return not self.health.is_idle and self.dispatchers["applier"].flow.bytes.used < FULL_BYTES // 4

    def owns_partition_0(self) -> bool:
        applier = self.dispatchers["applier"]
        return Partition(self.context.names.batches, 0) in applier.queues and not applier.flow.draining

    def follow_control(self) -> None:
        if self.context.connected:
            self.control.poll()
            if self.take_live_settings():
                log.info("Live settings have changed", live=self._live)
                for dispatcher in self.dispatchers.values():
                    dispatcher.wake_all()

    def take_live_settings(self) -> bool:
        live = self.control.settings()
        if changed := live != self._live:
            self._live, self.context.settings = live, self.with_live(live)
        return changed

    def _rejoin(self) -> None:
        self.producer.reset()
        for dispatcher in self.dispatchers.values():
            dispatcher.consumer.rejoin()
