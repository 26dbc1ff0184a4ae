"""A worker's life: it is wired, started and drained."""

import asyncio

import faust

from agents.parts import Parts
from agents.periodic import periodic_tasks
from agents.runtime.scheduler import TICK_SECONDS, Scheduler
from agents.startup import OnWaiting, Startup

_DRAIN_MS = 4_000


class Lifecycle(Parts):
    def wire(self, app: faust.App) -> None:
        """Nothing runs until `start`."""
        context = self.context
        self.make(app, lambda name: scheduler.run_now(name))
        scheduler: Scheduler = Scheduler(
            periodic_tasks(self), self.health, lambda task: context.started if task.needs_start else context.connected
        )
        app.timer(TICK_SECONDS, traced=False)(scheduler.tick)

    async def start(self, on_waiting: OnWaiting = lambda _: asyncio.sleep(0), has_run: bool = False) -> None:
        await Startup(self, has_run).run(on_waiting)

    async def drain(self) -> None:
        planned = not self.health.failure.done()
        # One that never got going leaves no gap, and must not renew the grace of one that did.
        if self.context.started:
            self.heartbeat.announce_stop(planned)
        deadline_ms = self.clock.now_ms() + _DRAIN_MS if planned else 0
        if self.exporter is not None:
            self.exporter.keep_partitions()
        await asyncio.gather(*(dispatcher.drain(deadline_ms) for dispatcher in self.dispatchers.values()))
        if self.exporter is not None and planned:
            await self.exports.drain()
        if self.context.connected:
            self.context.connected = self.context.started = False
            await asyncio.to_thread(self.heartbeat.leave)
            if self.context.has_store and all(one.cause != "store_down" for one in self.health.troubles):
                await asyncio.to_thread(self.identity.leave)
        await asyncio.to_thread(self._log_out)

    def _log_out(self) -> None:
        """The process exits without closing anything, and PostgreSQL would log each connection as reset."""
        for name in ("source", "store"):
            if (part := vars(self).get(name)) is not None and part.database.dialect == "postgresql":
                part.database.close()
