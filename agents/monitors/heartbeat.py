"""A worker's heartbeat and its notice of a stop, on the control topic, from which `restock status` knows of it."""

from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from threading import Lock

from agents.runtime.context import Context
from agents.runtime.health import Health
from schemas.clock import now_ms
from schemas.control import Heartbeat, ScanFigures, Starting, Stop
from schemas.errors import Outage
from topics.cluster import Cluster
from topics.control import Control, control_record
from topics.producer import Outgoing, RecordProducer

_FORGET_AFTER_MS = 3_600_000


@dataclass
class HeartbeatSender:
    context: Context
    cluster: Cluster
    control: Control
    producer: RecordProducer
    health: Health
    # Each may add to a heartbeat before it is sent.
    contributors: list[Callable[[Heartbeat], None]]
    # Set while the worker is on its way to its queues, and no outage holds it up.
    starting: Starting | None = None
    _sent: Heartbeat | None = None
    _unconfirmed: "Future[None] | None" = None
    _has_left: bool = False
    _sending: Lock = field(default_factory=Lock)

    def latest(self) -> Heartbeat | None:
        """For the worker's own report, which may be made before the control topic shows a heartbeat."""
        if self._has_left:
            return None
        if self._sent is not None and not self.starting:
            return self._sent
        heartbeat, settings = self._bare(), self.context.settings
        if not (heartbeat.starting or heartbeat.troubles):
            # Its first heartbeat is being made. Without its replica's name it would seem to serve none.
            heartbeat.starting = Starting(
                settings.replica.name if self.context.has_store else None, settings.deploy.grace_ms
            )
        return heartbeat

    def send(self) -> None:
        heartbeat = self._bare()
        for contribute in self.contributors:
            contribute(heartbeat)
        records = [control_record(self.cluster, "worker", heartbeat.worker, heartbeat), *self._expired(heartbeat.at)]
        with self._sending:
            # It would bring the worker back, only to fall silent like one that has crashed.
            if self._has_left:
                return
            self._sent = heartbeat
            # One at a time, or an outage would end in a burst of old news.
            if self._unconfirmed is None or self._unconfirmed.done():
                self._unconfirmed = self.producer.send(records)
        try:
            self._unconfirmed.result(self.cluster.timeout)
        except TimeoutError:
            raise self.cluster.clients.outage("a heartbeat was not confirmed in time") from None
        self.health.note_broker_answer()

    def announce_stop(self, planned: bool) -> None:
        """Never blocks. The record is ahead of that of `leave`, which waits."""
        context, settings = self.context, self.context.settings
        replica = settings.replica.name if context.has_store else None
        stop = Stop(
            context.worker_id,
            now_ms(),
            context.started_at,
            [*context.roles],
            replica,
            planned,
            settings.deploy.grace_ms,
        )
        self.producer.send([control_record(self.cluster, "stop", stop.worker, stop)])

    def leave(self) -> None:
        """Lets a replacement start at once."""
        with self._sending:
            self._has_left = True
        with suppress(Outage, TimeoutError):
            self.producer.send([control_record(self.cluster, "worker", self.context.worker_id, None)]).result(1)

    @cached_property
    def _digests(self) -> dict[str, str]:
        return {name: one.digest for name, one in self.context.settings.types.items()}

    def _bare(self) -> Heartbeat:
        context = self.context
        heartbeat = Heartbeat(context.worker_id, now_ms(), context.started_at, list(context.roles), self._digests)
        heartbeat.troubles, heartbeat.starting = self.health.troubles, self.starting
        if scan := self.health.scanning:
            heartbeat.scan = ScanFigures(scan.type, scan.done, scan.total)
        return heartbeat

    def _expired(self, now: int) -> list[Outgoing]:
        before = now - _FORGET_AFTER_MS
        silent = [worker for worker, last in self.control.heartbeats().items() if last.at < before]
        stopped = [worker for worker, stop in self.control.stops().items() if stop.at < before]
        return [
            *(control_record(self.cluster, "worker", worker, None) for worker in silent),
            *(control_record(self.cluster, "stop", worker, None) for worker in stopped),
        ]
