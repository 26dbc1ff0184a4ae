"""The relay: sends the outbox's rows to Kafka as committed changes."""

import json
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import cast, get_args

import structlog

from agents.decoding import known_types
from agents.monitors.capture import CaptureMonitor
from agents.runtime.context import Context
from agents.runtime.scheduler import TICK_SECONDS, PeriodicTask
from db.outbox import Outbox, OutboxRow
from schemas.errors import Outage, Unreadable
from schemas.formats import KnownType
from schemas.formats.checks import normalise
from schemas.limits import shorten
from schemas.messages import CacheMessage, Op
from topics.announcer import Announcer
from topics.producer import Outgoing

log = structlog.get_logger()

# While rows keep coming. Otherwise the outbox is checked at each tick, or every other when idle.
_POLL_SECONDS = 0.05
_QUIET_SECONDS = 2.0
_NO_OUTBOX_SECONDS = 1.0
_ROWS_PER_PAGE = 2000


def add_relay(context: Context) -> None:
    if context.settings.source.may_lag:
        log.info("The relay is off, because the source is a read replica; an outbox needs one on the primary")
        return
    CaptureMonitor(context)
    relay = Relay(context)
    context.scheduler.add(PeriodicTask(relay.drain, relay.seconds_between_checks, needs_start=False, idle_seconds=0.5))


class Relay:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._types = known_types(context.settings)
        self._has_outbox = False

    def seconds_between_checks(self) -> float:
        return TICK_SECONDS if self._has_outbox else _NO_OUTBOX_SECONDS

    def drain(self) -> None:
        """Returns once the outbox has been empty for a while."""
        self._has_outbox = self._has_outbox or self._outbox.exists()
        quiet_at = 0.0
        try:
            while self._has_outbox and self._context.connected:
                if rows := self._relay_page():
                    quiet_at = time.monotonic() + _QUIET_SECONDS
                    self._context.scheduler.note_recovery()
                if time.monotonic() > quiet_at:
                    return
                if rows < _ROWS_PER_PAGE:
                    time.sleep(_POLL_SECONDS)
        except Outage as outage:
            # `restock capture remove` is no outage.
            if outage.part != "source" or self._outbox.exists():
                raise
            self._has_outbox = False

    @cached_property
    def _outbox(self) -> Outbox:
        return Outbox(self._context.source.database)

    def _relay_page(self) -> int:
        """Lease, send, delete. After a crash in between the lease ends, and the rows are sent again."""
        rows = self._outbox.take(_ROWS_PER_PAGE)
        if rows:
            self._send(rows)
            self._outbox.delete(rows)
        return len(rows)

    def _send(self, rows: Sequence[OutboxRow]) -> None:
        context, topic = self._context, self._context.names.cache_messages
        messages, doubtful = to_messages(rows, self._types)
        announcer = Announcer(context.producer, topic, context.layout[topic].partitions)
        announcer.send(messages)
        # Each in a record of its own: the batcher rejects whole records, and makes them dead letters.
        context.producer.send([Outgoing(topic, None, as_json(row)) for row in doubtful]).result()
        announcer.flush()


def to_messages(
    rows: Sequence[OutboxRow], types: Mapping[str, KnownType]
) -> tuple[list[CacheMessage], list[OutboxRow]]:
    """The valid rows as messages, and the rest. Committed changes need no order."""
    groups: dict[tuple[str, str], list[OutboxRow]] = defaultdict(list)
    for row in rows:
        groups[row.type, row.op].append(row)
    messages, doubtful = [], []
    for group in groups.values():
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
    try:
        "".join(ids).encode()
        return normalise(CacheMessage(type_name, cast(Op, op), ids, versions, committed=True), types)
    except (Unreadable, UnicodeEncodeError):
        return None
