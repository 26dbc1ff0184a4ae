"""A worker's heartbeat on the control topic, from which `restock status` knows of it."""

from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass

from agents.runtime.context import Context
from agents.runtime.health import Health
from schemas.clock import now_ms
from schemas.control import Heartbeat
from schemas.errors import Outage
from topics.cluster import Cluster
from topics.control import Control, control_record
from topics.producer import RecordProducer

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
    _unconfirmed: "Future[None] | None" = None

    def send(self) -> None:
        context, now = self.context, now_ms()
        digests = {name: one.digest for name, one in context.settings.types.items()}
        heartbeat = Heartbeat(context.worker_id, now, context.started_at, list(context.roles), digests)
        heartbeat.troubles = self.health.troubles
        for contribute in self.contributors:
            contribute(heartbeat)
        records = [control_record(self.cluster, "worker", context.worker_id, heartbeat)]
        for worker, last in self.control.heartbeats().items():
            if now - last.at > _FORGET_AFTER_MS:
                records.append(control_record(self.cluster, "worker", worker, None))
        # One at a time, or an outage would end in a burst of old news.
        if self._unconfirmed is None or self._unconfirmed.done():
            self._unconfirmed = self.producer.send(records)
        try:
            self._unconfirmed.result(self.cluster.timeout)
        except TimeoutError:
            raise self.cluster.clients.outage("a heartbeat was not confirmed in time") from None

    def leave(self) -> None:
        """Lets a replacement start at once."""
        with suppress(Outage, TimeoutError):
            self.producer.send([control_record(self.cluster, "worker", self.context.worker_id, None)]).result(1)
