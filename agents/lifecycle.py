"""Registers a worker's agents and periodic tasks on a Faust app, starts them in order, and drains them."""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import faust
import structlog

from agents.applier import add_applier
from agents.batcher import add_batcher
from agents.monitors.dead_letters import DeadLetterMonitor
from agents.monitors.definitions import DefinitionMonitor
from agents.monitors.heartbeat import HeartbeatMonitor
from agents.monitors.topics import TopicMonitor
from agents.reconcile.runner import ScanRunner
from agents.relay import add_relay
from agents.retrier import add_retrier
from agents.runtime.context import Context
from agents.runtime.dispatcher import Dispatcher
from agents.runtime.scheduler import TICK_SECONDS, PeriodicTask
from agents.settings import AgentSettings
from schemas.errors import Conflict, Outage, Refused, TypeOutage
from topics.clients import Settling

log = structlog.get_logger()

# Workers that start together get in each other's way for a moment; a wrong address stays wrong.
_FIRST_START_SECONDS = 3.0
_SETTLING_SECONDS = 60.0
_DRAIN_SECONDS = 4.0

WithLive = Callable[[Mapping[str, Any]], AgentSettings]
"""The worker's settings, with these live ones laid over them."""


class Lifecycle:
    def __init__(self, app: faust.App, context: Context, with_live: WithLive) -> None:
        self.context = context
        self.dispatchers: dict[str, Dispatcher[Any]] = {}
        if "batcher" in context.roles:
            self.dispatchers["batcher"] = add_batcher(app, context)
        if "applier" in context.roles:
            self.dispatchers["applier"] = add_applier(app, context)
            ScanRunner(context, self.dispatchers["applier"])
        if "retrier" in context.roles:
            self.dispatchers["retrier"] = add_retrier(app, context)
        if "relay" in context.roles:
            add_relay(context)
        self.heartbeat_monitor = HeartbeatMonitor(context)
        self.dead_letter_monitor = DeadLetterMonitor(context)
        self._topology = TopicMonitor(context, self._rejoin)
        self._definitions = DefinitionMonitor(context) if "applier" in context.roles else None
        self._with_live = with_live
        self._live: Mapping[str, Any] = {}
        # The replica has run before, so its settings were right once.
        self._established = False
        context.scheduler.add(
            PeriodicTask(context.check_ready, TICK_SECONDS, when=lambda: context.has_store and not context.ready)
        )
        context.scheduler.at_each_tick(self._follow_control)
        app.timer(TICK_SECONDS, traced=False)(context.scheduler.tick)

    async def start(self, on_waiting: Callable[[], None] = lambda: None) -> None:
        """What has never worked is refused as a wrong setting. A replica that has run before waits out an outage."""
        context, began = self.context, time.monotonic()
        while not context.started:
            try:
                await asyncio.to_thread(self._prepare)
                context.started = True
            except Conflict:
                continue
            except TypeOutage as mistake:
                raise Refused(str(mistake)) from None
            except Outage as outage:
                retry_policy = _SETTLING_SECONDS if isinstance(outage, Settling) else _FIRST_START_SECONDS
                if outage.part != "broker" and not context.connected:
                    with suppress(Outage):
                        await asyncio.to_thread(self._serve_other_replicas)
                if self._established:
                    if not context.health.is_troubled("start"):
                        on_waiting()
                    context.health.report_outage("start", outage)
                    if context.connected and "batcher" in self.dispatchers:
                        self.dispatchers["batcher"].consumer.start()
                elif time.monotonic() > began + retry_policy:
                    raise Refused(str(outage)) from None
                await asyncio.sleep(0.5)
        context.health.clear("start")
        context.ready |= not context.has_store
        for dispatcher in self.dispatchers.values():
            dispatcher.consumer.start()

    async def drain(self) -> None:
        deadline = time.monotonic() + _DRAIN_SECONDS
        if self.context.failure.done():
            deadline = 0
        await asyncio.gather(*(dispatcher.drain(deadline) for dispatcher in self.dispatchers.values()))
        if self.context.connected:
            self.context.connected = self.context.started = False
            await asyncio.to_thread(self.heartbeat_monitor.leave)

    def _prepare(self) -> None:
        context = self.context
        if context.has_store:
            context.store.migrate()
            identity = context.store.identity_of(context.settings.replica.name)
            # Once connected, this very start may have given the store its identity.
            self._established |= identity is not None and not context.connected
            context.check_ready()
        if self._definitions is not None:
            self._definitions.check_new()
        self._connect()
        if context.has_store:
            self.heartbeat_monitor.claim(self._topology.adopt_store())
            self._topology.align_store()
        # Before declaring, or the other workers would find definitions that nobody stands for.
        self.heartbeat_monitor.send_heartbeat()
        if self._definitions is not None:
            self._definitions.declare()
            with context.health.surviving(self._definitions.follow.__qualname__):
                self._definitions.follow()

    def _connect(self) -> None:
        context = self.context
        if not context.connected:
            context.layout = context.cluster.ensure_topics()
            context.control.catch_up()
            self._take_live_settings()
            context.connected = True

    def _serve_other_replicas(self) -> None:
        """While this replica waits for a database. The others may have no batcher or relay but ours."""
        context = self.context
        if not self._established and context.names.control in context.cluster.layout():
            context.control.catch_up()
            self._established = context.settings.replica.name in context.control.claims()
        if self._established:
            self._connect()

    def _follow_control(self) -> None:
        if self.context.connected:
            self.context.control.poll()
            if self._take_live_settings():
                log.info("Live settings have changed", live=self._live)
                for dispatcher in self.dispatchers.values():
                    dispatcher.wake_all()

    def _take_live_settings(self) -> bool:
        live = self.context.control.settings()
        if changed := live != self._live:
            self._live, self.context.settings = live, self._with_live(live)
        return changed

    def _rejoin(self) -> None:
        for dispatcher in self.dispatchers.values():
            dispatcher.consumer.rejoin()
