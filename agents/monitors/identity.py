"""Proves that all workers of one replica name write to one store, and that it is the store they started with."""

from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field

from agents.reconcile.gaps import repair_gap
from agents.runtime.context import Context
from db.store import Store
from db.store.replica import Identity
from schemas.clock import now_ms
from schemas.control import HEARTBEAT_INTERVAL_MS, SILENCE_MS, Claim, Heartbeat
from schemas.errors import Outage, Refused
from topics.cluster import Cluster
from topics.control import Control, control_record
from topics.producer import RecordProducer

# Our own heartbeat comes back sooner than this while Kafka works.
_ECHO_MS = 5 * HEARTBEAT_INTERVAL_MS // 2


@dataclass
class IdentityMonitor:
    context: Context
    store: Store
    cluster: Cluster
    control: Control
    producer: RecordProducer
    _identity: Identity | None = None
    _file: int | None = None
    _beat: int = 0
    # The last beat was noted.
    _is_well: bool = False
    # For each worker that seems to write elsewhere, the beat that first said so.
    _suspects: dict[str, int] = field(default_factory=dict)
    # While waiting for the name: since when, and the last time that we could not have heard a heartbeat.
    _waiting_since: int | None = None
    _cut_off_at: int = 0

    def name_holder(self) -> Heartbeat | None:
        """A worker of another store that has to go before `claim`. Raises Refused for one that is there to stay."""
        context, now = self.context, now_ms()
        if self._waiting_since is not None:
            own = self.control.heartbeats().get(context.worker_id)
            if now - max(own.at if own else 0, self._waiting_since) > _ECHO_MS:
                self._cut_off_at = now
        # Silence while Kafka was away is no sign that the holder has gone, and our claim would make it exit.
        strangers = self._strangers(also_silent=now - self._cut_off_at < SILENCE_MS)
        if not strangers:
            return None
        self._waiting_since = self._waiting_since or now
        if now - self._waiting_since >= context.settings.deploy.name_wait_ms:
            stopping = self.control.stops()
            if rival := self._rival([peer for peer in strangers if peer.worker not in stopping]):
                raise self._name_in_use(rival, " If it needs longer to stop, raise deploy.name_wait_ms.")
        return max(strangers, key=lambda peer: peer.started_at)

    def claim(self, identity: Identity) -> None:
        """Take the replica's name for this store."""
        self._identity, self._file = identity, self._store_file()
        self._note_beat()
        self._send_claim(identity).result()

    def contribute(self, heartbeat: Heartbeat) -> None:
        if self._identity is not None:
            heartbeat.replica, heartbeat.store_id = self._identity.name, self._identity.store_id
            heartbeat.beat, heartbeat.types = self._beat, list(self.context.settings.held_types)

    def check(self) -> None:
        context, current = self.context, self._identity
        assert current is not None
        if not self._beats_again(current):
            self._require_same_store(current)
            self._note_beat()
        if (claim := self.control.claims().get(current.name)) is None:
            self._send_claim(current)
        if rival := self._rival(self._strangers()):
            # The claim decides between two stores. A clone has the same id, and there the older worker stays.
            if rival.store_id != current.store_id and claim is not None:
                yields = claim.store_id != current.store_id
            else:
                yields = (rival.started_at, rival.worker) < (context.started_at, context.worker_id)
            if yields:
                raise self._name_in_use(rival)

    def leave(self) -> None:
        if self._identity is not None:
            with suppress(Outage):
                self.store.replica.note_left(self.context.worker_id, now_ms())

    def _beats_again(self, identity: Identity) -> bool:
        """One statement, while all is well. An outage may be a table that has gone, which the next check finds."""
        was_well, self._is_well = self._is_well, False
        if was_well and self._store_file() == self._file:
            self._is_well = self.store.replica.beat_again(self.context.worker_id, self._beat, identity, now_ms())
            self._beat += self._is_well
        return self._is_well

    def _require_same_store(self, identity: Identity) -> None:
        context, store = self.context, self.store
        current = store.identity_of(identity.name) if self._store_file() == self._file else None
        if current is None or current.store_id != identity.store_id:
            raise Refused(
                f"{store.database} was wiped or replaced while this worker ran. "
                "Start the worker again: it fills or repairs the store from the source."
            )
        if store.replica.beats().get(context.worker_id, 0) < self._beat:
            gap = "the store was restored while workers ran"
            repair_gap(store, context.settings.retry_policy, gap, store.changes.start_epoch)

    def _send_claim(self, identity: Identity) -> "Future[None]":
        claim = Claim(identity.store_id, now_ms())
        return self.producer.send([control_record(self.cluster, "replica", identity.name, claim)])

    def _note_beat(self) -> None:
        self.store.replica.beat(self.context.worker_id, self._beat + 1, now_ms())
        self._beat += 1
        self._is_well = True

    def _strangers(self, also_silent: bool = False) -> list[Heartbeat]:
        """Live workers of our name whose last beat is not in our store."""
        context, now = self.context, now_ms()
        peers = [
            peer
            for peer in self.control.heartbeats().values()
            if peer.replica == context.settings.replica.name and peer.worker != context.worker_id
            if also_silent or peer.is_live(now)
        ]
        beats = self.store.replica.beats() if peers else {}
        return [peer for peer in peers if beats.get(peer.worker, 0) < (peer.beat or 0)]

    def _rival(self, strangers: list[Heartbeat]) -> Heartbeat | None:
        """A stranger in two heartbeats. One proves nothing: its worker may be dead, or our store just restored."""
        self._suspects = {peer.worker: self._suspects.get(peer.worker, peer.beat or 0) for peer in strangers}
        return next((peer for peer in strangers if (peer.beat or 0) > self._suspects[peer.worker]), None)

    def _name_in_use(self, rival: Heartbeat, advice: str = "") -> Refused:
        return Refused(
            f"replica.name {rival.replica!r} is in use by worker {rival.worker}, which writes to another store than "
            f"{self.store.database}. Give each store a name of its own, or stop that worker first.{advice}"
        )

    def _store_file(self) -> int | None:
        """SQLite goes on writing to a file that has been deleted or replaced."""
        path = self.store.database.path
        return path.stat().st_ino if path and path.exists() else None
