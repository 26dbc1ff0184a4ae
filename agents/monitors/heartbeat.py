"""A worker's heartbeat, and the proof that all workers of one name write to one store."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress

from agents.reconcile.gaps import repair_gap
from agents.runtime.context import Context
from agents.runtime.scheduler import PeriodicTask
from db.store.replica import Identity
from schemas.clock import now_ms
from schemas.control import HEARTBEAT_INTERVAL_MS, Claim, Heartbeat
from schemas.errors import Outage, Refused
from topics.control import control_record

_FORGET_AFTER_MS = 3_600_000


class HeartbeatMonitor:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._identity: Identity | None = None
        self._file: int | None = None
        self._beat = 0
        # For each worker that seems to write elsewhere, the beat that first said so.
        self._suspects: dict[str, int] = {}
        self._unconfirmed: Future[None] | None = None
        # Each may add to a heartbeat before it is sent.
        self.contributors: list[Callable[[Heartbeat], None]] = []
        seconds = HEARTBEAT_INTERVAL_MS / 1000
        context.scheduler.add(PeriodicTask(self.send_heartbeat, seconds, needs_start=False))
        # Apart from the heartbeat, which must go on while the store hangs.
        context.scheduler.add(PeriodicTask(self._check_store, seconds, when=lambda: context.has_store))

    def claim(self, identity: Identity) -> None:
        """Take the replica's name for this store, unless live workers use it for another."""
        context = self._context
        while self._strangers():
            if rival := self._rival():
                raise self._name_in_use(rival)
            time.sleep(0.2)
        self._identity, self._file = identity, self._store_file()
        self._note_beat()
        claim = control_record(context.cluster, "replica", identity.name, Claim(identity.store_id, now_ms()))
        context.producer.send([claim]).result()

    def send_heartbeat(self) -> None:
        context, now = self._context, now_ms()
        heartbeat = Heartbeat(
            context.worker_id,
            now,
            context.started_at,
            list(context.roles),
            {name: one.digest for name, one in context.settings.types.items()},
            troubles=context.health.troubles,
        )
        if self._identity is not None:
            heartbeat.replica, heartbeat.store_id = self._identity.name, self._identity.store_id
            heartbeat.beat, heartbeat.types = self._beat, list(context.settings.held_types)
        for contribute in self.contributors:
            contribute(heartbeat)
        records = [control_record(context.cluster, "worker", context.worker_id, heartbeat)]
        for worker, last in context.control.heartbeats().items():
            if now - last.at > _FORGET_AFTER_MS:
                records.append(control_record(context.cluster, "worker", worker, None))
        if self._identity is not None and self._identity.name not in context.control.claims():
            claim = Claim(self._identity.store_id, now)
            records.append(control_record(context.cluster, "replica", self._identity.name, claim))
        # One at a time, or an outage would end in a burst of old news.
        if self._unconfirmed is None or self._unconfirmed.done():
            self._unconfirmed = context.producer.send(records)
        try:
            self._unconfirmed.result(context.cluster.timeout)
        except TimeoutError:
            raise context.cluster.clients.outage("a heartbeat was not confirmed in time") from None

    def leave(self) -> None:
        """Lets a replacement start at once."""
        context = self._context
        with suppress(Outage, TimeoutError):
            context.producer.send([control_record(context.cluster, "worker", context.worker_id, None)]).result(1)
        if self._identity is not None and all(one.cause != "store_down" for one in context.health.troubles):
            with suppress(Outage):
                context.store.replica.forget(context.worker_id)

    def _check_store(self) -> None:
        context, store = self._context, self._context.store
        assert self._identity is not None
        name = self._identity.name
        current = store.identity_of(name) if self._store_file() == self._file else None
        if current is None or current.store_id != self._identity.store_id:
            raise Refused(
                f"{store.database} was wiped or replaced while this worker ran. "
                "Start the worker again: it fills or repairs the store from the source."
            )
        if store.replica.beats().get(context.worker_id, 0) < self._beat:
            repair_gap(context, "the store was restored while workers ran", lambda to: store.pending.order(scan=to))
        self._note_beat()
        if rival := self._rival():
            # The claim decides between two stores. A clone has the same id, and there the older worker stays.
            claim = context.control.claims().get(name)
            if rival.store_id != current.store_id and claim is not None:
                yields = claim.store_id != current.store_id
            else:
                yields = (rival.started_at, rival.worker) < (context.started_at, context.worker_id)
            if yields:
                raise self._name_in_use(rival)

    def _note_beat(self) -> None:
        self._context.store.replica.beat(self._context.worker_id, self._beat + 1, now_ms())
        self._beat += 1

    def _strangers(self) -> list[Heartbeat]:
        """Live workers of our name whose last beat is not in our store."""
        context, now = self._context, now_ms()
        peers = [
            peer
            for peer in context.control.heartbeats().values()
            if peer.replica == context.settings.replica.name and peer.worker != context.worker_id and peer.is_live(now)
        ]
        beats = context.store.replica.beats() if peers else {}
        return [peer for peer in peers if beats.get(peer.worker, 0) < (peer.beat or 0)]

    def _rival(self) -> Heartbeat | None:
        """A stranger in two heartbeats. One proves nothing: its worker may be dead, or our store just restored."""
        strangers = self._strangers()
        self._suspects = {peer.worker: self._suspects.get(peer.worker, peer.beat or 0) for peer in strangers}
        return next((peer for peer in strangers if (peer.beat or 0) > self._suspects[peer.worker]), None)

    def _name_in_use(self, rival: Heartbeat) -> Refused:
        return Refused(
            f"replica.name {rival.replica!r} is in use by worker {rival.worker}, which writes to another store than "
            f"{self._context.store.database}. Give each store a name of its own, or stop that worker first."
        )

    def _store_file(self) -> int | None:
        """SQLite goes on writing to a file that has been deleted or replaced."""
        path = self._context.store.database.path
        return path.stat().st_ino if path and path.exists() else None
