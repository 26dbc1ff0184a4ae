"""What the control topic carries, as JSON. Readers ignore fields that they do not know."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from schemas.fan_outs import ANY_TYPE

HEARTBEAT_INTERVAL_MS = 2_000
# A worker that has been silent this long counts as gone.
SILENCE_MS = 8_000


class Trouble(Struct):
    """Why some of a worker's work is paused. `cause` is one of those that `restock status` names."""

    cause: str
    detail: str
    since: int
    # It has ended, and is named a little longer so that it is not missed.
    over: bool = False
    # The sink whose work it is.
    sink: str | None = None


class QueueLoad(Struct, omit_defaults=True):
    """One worker's part in one queue, over the last few seconds."""

    read_per_second: float = 0
    completed_per_second: float = 0
    workers_active: int = 0
    workers_max: int = 0
    wait_seconds: float = 0
    # How long a record is meant to wait there.
    delay_ms: int = 0
    # The flow limits that it is at, by setting, and since when.
    at_limit: dict[str, int] = {}


class Batching(Struct, omit_defaults=True):
    """What one batcher has sent in the last few seconds."""

    batches: int = 0
    objects: int = 0
    # Batches from windows that were closed by their size.
    full: int = 0
    since: int = 0


class Drift(Struct, omit_defaults=True):
    """Objects of one type that a comparison found different, with no change on its way."""

    type: str
    count: int
    # How many of them have been made equal since.
    mended: int
    found_at: int
    # Each a kind of difference and an id.
    examples: list[str]
    # Found by `restock verify` without --repair, and no repair has been ordered since.
    needs_repair: bool = False


class MassDelete(Struct):
    """A repair would delete `count` of a type's `stored` objects, and was stopped."""

    type: str
    count: int
    stored: int
    since: int
    # The type's key has changed, so the source's rows replace objects.
    new_key: bool = False


class Stuck(Struct):
    """Waiting changes of one kind, and one of them with its reason."""

    count: int
    since: int
    example: str
    reason: str


class Delayed(Struct):
    """Waiting changes that `delay_ms` holds."""

    count: int
    since: int
    until: int
    # The few with the most, and their number in all.
    types: list[str]
    type_count: int
    # Of the oldest waiting change that is not one of them.
    others_since: int | None = None


class ScanFigures(Struct):
    """How many of a type's objects a fill or a repair has read. `total` is 0 if they could not be counted."""

    type: str
    done: int
    total: int


class FanOutFigures(Struct):
    """Changed rows of a table, whose objects of one type a replica has yet to refresh."""

    type: str
    table: str
    # "running", or "waiting" while the source does not show the rows.
    state: str
    since: int
    # Those found so far.
    objects: int

    def __str__(self) -> str:
        if self.state == "waiting":
            return f"a changed row of {self.table} is waiting (its transaction is open, or was rolled back)"
        if self.type == ANY_TYPE:
            return f"changed rows of {self.table} wait for the source to show which types read that table"
        return f"changed rows of {self.table} are being followed to {self.type} ({self.objects:,} objects so far)"


class Refill(Struct, frozen=True):
    """Why a sink is being sent what the change log does not name."""

    reason: str
    since: int
    # How often the target has lost what it was given since then. Its readers miss objects or see old ones.
    losses: int = 0


class SinkFigures(Struct, omit_defaults=True):
    name: str
    kind: str
    at: int
    # Changes that the store has and the sink has not been sent, and when the store took the oldest.
    backlog: int = 0
    behind_since: int | None = None
    # Documents that it rejects, between two retry rounds and as dead letters.
    failing: Stuck | None = None
    dead: int = 0
    dead_since: int | None = None
    refill: Refill | None = None
    # By type, the entries that are kept although the store has no such object at all.
    mass_deletes: dict[str, int] = {}
    # What `restock verify` has found and not repaired: in all, and in the types with the most.
    drift: int = 0
    drifts: list[Drift] = []

    @property
    def stale_since(self) -> int | None:
        times = self.behind_since, *(one.since for one in (self.failing, self.refill) if one)
        return min(filter(None, times), default=None)


class SinkTarget(Struct, omit_defaults=True):
    """One sink in a worker's settings, as digests: to tell workers that disagree, and replicas that collide."""

    definition: str
    target: str
    # Empty for all that the replica holds.
    types: list[str] = []


class StoreFigures(Struct, omit_defaults=True):
    at: int
    waiting: int = 0
    retrying: int = 0
    # Of the oldest change that is waiting or retrying.
    waiting_since: int | None = None
    # Those of them whose object cannot be read or stored, and those whose type is paused.
    failing: Stuck | None = None
    paused: Stuck | None = None
    delayed: Delayed | None = None
    dead: int = 0
    dead_since: int | None = None
    drift: int = 0
    filled: bool = True
    # What is being compared with the source, and why.
    resync: str | None = None
    resync_since: int | None = None
    # Of each, the largest few, and the number of types in all.
    drifts: list[Drift] = []
    drift_types: int = 0
    mass_deletes: list[MassDelete] = []
    mass_delete_types: int = 0
    fan_outs: list[FanOutFigures] = []
    fan_out_count: int = 0
    # When each type was last proved equal to the source. A heartbeat carries it in a shorter form.
    proved_at: dict[str, int | None] = {}
    # Each type's objects, likewise. Empty until they have been counted.
    objects: dict[str, int] = {}
    counted_at: int | None = None
    # Their dead letters are among `dead`.
    sinks: list[SinkFigures] = []


class SlotFigures(Struct):
    """A PostgreSQL replication slot, and the bytes of log that the source keeps for it."""

    name: str
    kept: int
    is_read: bool
    limit: int


class OutboxFigures(Struct, omit_defaults=True):
    at: int
    rows: int
    oldest_ms: int
    # With capture from the log: whether any relay has read it yet.
    log: Literal["read", "unread"] | None = None
    slot: SlotFigures | None = None
    # False if the source has no outbox.
    exists: bool = True


class LogCoverage(Struct, frozen=True, array_like=True):
    """How the relay follows a type in the source's log, as two digests."""

    # Of its settings, and of its tables' places in the publication.
    settings: str
    # Of what the catalogue adds, which can depend on the rights of the user who asks.
    routes: str


# Left by `restock capture install` once the log has replaced triggers, until a relay reads it.
NOT_YET_COVERED = LogCoverage("", "")


class Starting(Struct):
    """A worker that reads none of its queues yet."""

    # The one that it is going to serve. None without a store.
    replica: str | None
    grace_ms: int
    # The worker of another store that still has the replica's name.
    waits_for: str | None = None


class Heartbeat(Struct):
    worker: str
    at: int
    started_at: int
    roles: list[str]
    # A digest of each type's settings, to tell workers that disagree.
    definitions: dict[str, str]
    # These three are None in a worker without a store.
    replica: str | None = None
    store_id: str | None = None
    # The last beat that the worker noted in its store.
    beat: int | None = None
    # The types that its replica holds.
    types: list[str] = []
    troubles: list[Trouble] = []
    # A digest of each type's table, key and version, on which batchers and all replicas must agree.
    keys: dict[str, str] = {}
    queues: dict[str, QueueLoad] = {}
    batching: Batching | None = None
    unreadable_records: int | None = None
    # Of a batcher without source.url: the tables whose Debezium events it has led to no query or view.
    unresolved_tables: list[str] = []
    store: StoreFigures | None = None
    outbox: OutboxFigures | None = None
    starting: Starting | None = None
    # `store.proved_at` without the names: in the order of `definitions`, and counted back from `at`.
    proof_ages_ms: list[int | None] = []
    sinks: dict[str, SinkTarget] = {}
    # Where it serves HTTP. None from a release that does not say.
    url: str | None = None
    # `store.objects`, in the order of `definitions`.
    object_counts: list[int | None] = []
    unreadable_since: int | None = None
    scan: ScanFigures | None = None

    def carry(self, store: StoreFigures | None) -> None:
        if store is not None:
            times = map(store.proved_at.get, self.definitions)
            self.proof_ages_ms = [None if proved_at is None else self.at - proved_at for proved_at in times]
            self.object_counts = list(map(store.objects.get, self.definitions)) if store.objects else []
            self.store = replace(store, proved_at={}, objects={})

    def carried(self) -> StoreFigures | None:
        if self.store is None:
            return None
        ages = dict(zip(self.definitions, self.proof_ages_ms, strict=False))
        proved_at = {name: None if (age := ages.get(name)) is None else self.at - age for name in self.types}
        counts = zip(self.definitions, self.object_counts, strict=False)
        objects = {name: count for name, count in counts if count is not None}
        return replace(self.store, proved_at=proved_at, objects=objects)

    @property
    def holds(self) -> dict[str, str]:
        return {name: self.definitions[name] for name in self.types}

    def is_live(self, now: int) -> bool:
        return now - self.at < SILENCE_MS


class Stop(Struct):
    """Sent when a worker begins to drain. Its heartbeat is removed afterwards, which is all that older releases say."""

    worker: str
    at: int
    started_at: int
    roles: list[str]
    replica: str | None
    # On a signal, and not on an error.
    planned: bool
    grace_ms: int

    def is_in_grace(self, now: int) -> bool:
        return self.planned and now - self.at < self.grace_ms


class Hurry(Struct, omit_defaults=True):
    """A barrier's request to finish at once what would otherwise wait for a poll or a window."""

    # Relays send what is captured.
    relay: bool = False
    # By topic and partition: its reader closes its window, and commits, once it has read up to this offset.
    ends: dict[str, dict[int, int]] = {}
    # This replica's appliers take up the refreshes in their store.
    replica: str | None = None
    # A worker, which has done its own part already.
    sender: str | None = None


class Claim(Struct):
    """The store that a replica's name stands for."""

    store_id: str
    at: int
