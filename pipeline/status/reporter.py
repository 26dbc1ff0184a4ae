"""A worker's own copy of the report, made only when someone asks for it."""

import asyncio
import time

from agents.context import Context
from pipeline.metrics.sampler import Sampler
from pipeline.status.facts import Facts
from pipeline.status.gather import gather_kafka
from pipeline.status.report import Report
from pipeline.status.summary import summarise
from schemas.clock import now_ms
from topics.survey import Survey

_REUSE_SECONDS = 0.5


class Reporter:
    """However many ask, one report is made at a time."""

    def __init__(self, context: Context, sampler: Sampler) -> None:
        self.last: Report | None = None
        self._context = context
        self._sampler = sampler
        self._survey = Survey(context.cluster)
        self._making: asyncio.Task[Report] | None = None
        self._began_at = self._made_at = 0.0
        # The replica's staleness when Kafka last answered, and the time of that.
        self._known: tuple[float, int] | None = None

    async def fresh(self) -> Report:
        return await asyncio.shield(self._refresh())

    async def refresh_within(self, seconds: float) -> None:
        """Returns at once if Kafka is known to fail. Either way the report goes on being made."""
        making = self._refresh()
        if not self._kafka_fails():
            await asyncio.wait([making], timeout=max(0, self._began_at + seconds - time.monotonic()))

    def staleness_seconds(self) -> float | None:
        """While Kafka does not answer, nothing can reach the replica, so its staleness rises with the clock."""
        overdue = self._making is not None and not self._making.done() and time.monotonic() > self._began_at + 1
        if overdue or self._kafka_fails():
            staleness, at = self._known or (0, self._context.started_at)
            return staleness + (now_ms() - at) / 1000
        return self._known and self._known[0]

    def _kafka_fails(self) -> bool:
        return self.last is not None and not any(queue.name == "cache-messages" for queue in self.last.queues)

    def _refresh(self) -> asyncio.Task[Report]:
        if self._making is None or (self._making.done() and time.monotonic() > self._made_at + _REUSE_SECONDS):
            self._began_at = time.monotonic()
            self._making = asyncio.create_task(asyncio.to_thread(self._make))
        return self._making

    def _make(self) -> Report:
        context, sampler = self._context, self._sampler
        replica = context.settings.replica.name if context.has_store else None
        # Until it has started, the worker has not read the control topic.
        control = context.control if context.started else None
        facts = gather_kafka(Facts(now_ms(), own_replica=replica), lambda: self._survey, control)
        facts.own_store, facts.own_outbox = sampler.store, sampler.outbox
        facts.own_troubles = [*context.vitals.troubles, *sampler.hanging()]
        report = summarise(facts)
        for one in report.replicas:
            if one.name == replica and one.staleness_seconds is not None:
                self._known = one.staleness_seconds, report.at
        self.last, self._made_at = report, time.monotonic()
        return report
