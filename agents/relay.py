"""The relay: sends the outbox's rows to Kafka as committed changes."""

import json
import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from threading import Event
from typing import cast, get_args

from agents.decoding import known_types
from agents.monitors.outbox_claim import OutboxClaim
from agents.row_notes import to_changed_rows
from agents.rules.pace import RelayPace
from agents.runtime.context import Context
from agents.runtime.health import Health
from agents.runtime.scheduler import TICK_SECONDS
from db.outbox import Outbox, OutboxRow
from db.outbox.notes import TRIGGERS_TRUSTED_SECONDS
from db.outbox.table import DEPENDENCY_CHANGED
from schemas.clock import Clock
from schemas.errors import Outage, Unreadable
from schemas.formats import KnownType
from schemas.formats.checks import normalise
from schemas.limits import shorten
from schemas.messages import OWN_RESYNC, CacheMessage, Op
from topics.announcer import Announcer
from topics.producer import Outgoing, RecordProducer

# While rows keep coming. Otherwise the outbox is checked at each tick, or every other when idle.
_POLL_SECONDS = 0.05
_QUIET_MS = 2_000
_NO_OUTBOX_SECONDS = 1.0
# While no rows come.
_CLAIM_EVERY_MS = 5_000
_ROWS_PER_PAGE = 2000
# The ids of the resyncs that Restock itself writes.
_NOT_ANNOUNCED = (OWN_RESYNC, DEPENDENCY_CHANGED)


@dataclass
class Relay:
    context: Context
    outbox: Outbox
    claim: OutboxClaim
    producer: RecordProducer
    health: Health
    clock: Clock
    _has_outbox: bool = False
    _claim_due_at: int = 0
    _has_triggers_until: float = 0
    _pace: RelayPace = field(default_factory=RelayPace)
    _hurried: Event = field(default_factory=Event)

    def hurry(self) -> None:
        """Ends the pause between two polls."""
        self._hurried.set()

    def seconds_between_checks(self) -> float:
        return TICK_SECONDS if self._has_outbox else _NO_OUTBOX_SECONDS

    def find_outbox(self) -> None:
        """Raises Refused if there is one, and it is another deployment's."""
        if not self._has_outbox or self.clock.now_ms() >= self._claim_due_at:
            if exists := self.outbox.exists():
                self.claim.require()
            self._has_outbox, self._claim_due_at = exists, self.clock.now_ms() + _CLAIM_EVERY_MS

    def drain(self) -> None:
        """Returns once the outbox has been empty for a while."""
        quiet_at = 0
        try:
            self.find_outbox()
            while self._has_outbox and self.context.connected:
                began = self.clock.now_ms()
                if rows := self._relay_page():
                    quiet_at = self.clock.now_ms() + _QUIET_MS
                    self.health.note_recovery()
                if self.clock.now_ms() > quiet_at:
                    return
                if rows < _ROWS_PER_PAGE:
                    pause = self.context.settings.batch.pause_seconds(_POLL_SECONDS)
                    pause = self._pace.interval(pause, time.process_time()) if rows else pause
                    self._hurried.wait(min(pause, pause - (self.clock.now_ms() - began) / 1000))
                    self._hurried.clear()
        except Outage as outage:
            # `restock capture remove` is no outage.
            if outage.part != "source" or self.outbox.exists():
                raise
            self._has_outbox = False

    def order_resync(self, types: Collection[str]) -> None:
        """Straight to Kafka: a relay need not have the right to insert into the outbox."""
        self._send([OutboxRow(0, 0, name, OWN_RESYNC, "resync", None) for name in types], routed=True)

    @cached_property
    def _types(self) -> dict[str, KnownType]:
        return known_types(self.context.settings)

    def _relay_page(self) -> int:
        """Lease, send, confirm. After a crash in between the lease ends, and the rows are sent again."""
        rows = self.outbox.take(_ROWS_PER_PAGE)
        if rows:
            # After the take, so that no row written since a take-over is sent to the old deployment.
            self.claim.require()
            self._send(rows, routed=self._has_triggers())
            self.outbox.confirm(rows)
        return len(rows)

    def _has_triggers(self) -> bool:
        if (now := time.monotonic()) >= self._has_triggers_until and self.outbox.has_triggers():
            self._has_triggers_until = now + TRIGGERS_TRUSTED_SECONDS
        return now < self._has_triggers_until

    def _send(self, rows: Sequence[OutboxRow], routed: bool) -> None:
        """With `routed`, an object's change leads to nothing that embeds its table: triggers note those rows too."""
        context, topic = self.context, self.context.names.cache_messages
        changes, others = to_changed_rows(rows, self._types)
        # An import that switches the triggers off names only the types of the tables that it writes.
        imports = [row for row in others if row.op == "resync" and row.id is None]
        if imports:
            others = [row for row in others if row.op != "resync" or row.id is not None]
        messages, doubtful = to_messages(others, self._types)
        resyncs, unknown = to_messages(imports, self._types)
        announcer = Announcer(self.producer, topic, context.layout[topic].partitions)
        announcer.send_committed([*messages, *changes], routed)
        if resyncs:
            announcer.send(resyncs)
        # Each in a record of its own: the batcher rejects whole records, and makes them dead letters.
        self.producer.send([Outgoing(topic, None, as_json(row)) for row in doubtful + unknown]).result()
        announcer.flush()


def to_messages(
    rows: Sequence[OutboxRow], types: Mapping[str, KnownType]
) -> tuple[list[CacheMessage], list[OutboxRow]]:
    """The valid rows as messages, and the rest. Committed changes need no order."""
    groups: dict[tuple[str, str], list[OutboxRow]] = defaultdict(list)
    for row in rows:
        groups[row.type, row.op].append(row)
    messages, doubtful = [], []
    for (type_name, op), group in groups.items():
        if op == "resync" and type_name not in types:
            # `capture install` knew the type before this worker. A dependency's change has gone to the resolver.
            doubtful += [row for row in group if row.id not in _NOT_ANNOUNCED]
            continue
        if message := _message(group, types):
            messages.append(message)
            continue
        for row in group:
            if message := _message([row], types):
                messages.append(message)
            else:
                doubtful.append(row)
    return messages, doubtful


def as_json(row: OutboxRow) -> bytes:
    version = shorten(row.version) if isinstance(row.version, str) else row.version
    # Unlike msgspec, json can write text that is not valid Unicode.
    return json.dumps({"type": row.type, "id": row.id, "op": row.op, "version": version, "committed": True}).encode()


def _message(rows: Sequence[OutboxRow], types: Mapping[str, KnownType]) -> CacheMessage | None:
    """Rows of one type and op as a message, or None if any of them is not valid."""
    type_name, op = rows[0].type, rows[0].op
    ids = [row.id for row in rows if row.id is not None]
    versions = [row.version for row in rows if row.version is None or isinstance(row.version, int)]
    if op not in get_args(Op) or len(versions) < len(rows) or (op != "resync" and len(ids) < len(rows)):
        return None
    if op == "resync":
        # One that a user has announced covers Restock's own.
        ids = [OWN_RESYNC] if all(row.id in _NOT_ANNOUNCED for row in rows) else []
    try:
        "".join(ids).encode()
        return normalise(CacheMessage(type_name, cast(Op, op), ids, versions, committed=True), types)
    except (Unreadable, UnicodeEncodeError):
        return None
