"""The change feed: every object, and then the present document of each that the change log names."""

import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import repeat
from typing import NamedTuple

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from db.store import Store
from pipeline.operations.feed_cursor import FeedCursor
from pipeline.operations.read import NotYet
from schemas.changes import LogGap, LogPosition, LogRecord, PresentObjects
from schemas.errors import Outage, Refused
from schemas.limits import PAGE_BYTES
from schemas.objects import is_storable

NOW = "now"
DEFAULT_LIMIT = 1000
MAX_LIMIT = 10_000
# A page stops after so many reads of the log, even if all that they name is of other types.
_LOG_READS = 20
_FOLLOW_SECONDS = 0.05
_OUTAGE_SECONDS = 1.0


class FeedChange(Struct, gc=False):
    type: str
    id: str
    version: int | None
    # As the store holds it now, or null if it is deleted.
    document: Raw


class FeedQuery(NamedTuple):
    # None starts with every object.
    cursor: FeedCursor | None
    # None is all.
    types: frozenset[str] | None
    limit: int


class FeedPage(NamedTuple):
    changes: list[FeedChange]
    cursor: FeedCursor


def read_page(store: Store, query: FeedQuery, ends: LogPosition | None = None) -> FeedPage:
    """Raises LogGap. `ends` must have been read after the query's cursor was given out."""
    ends = ends or store.changes.ends()
    cursor = query.cursor or FeedCursor(ends.epoch, tuple(ends.sequences.values()), scanned=("", None))
    if (cursor.epoch, len(cursor.sequences)) != (ends.epoch, len(ends.sequences)):
        raise LogGap("it is from another store, or this one was restored, emptied or given more partitions")
    page = _PageBuilder(store, query, ends, dict(enumerate(cursor.sequences)), dict(cursor.partly_read), cursor.scanned)
    page.add_scanned()
    page.add_logged()
    caught_up = page.scanned is None and page.sequences == ends.sequences
    partly_read = tuple(sorted(page.partly_read.items()))
    return FeedPage(
        page.changes, FeedCursor(ends.epoch, tuple(page.sequences.values()), caught_up, partly_read, page.scanned)
    )


def require_types(store: Store, types: Collection[str], has_cursor: bool) -> None:
    """A reader with a cursor is still owed the deletes of a type that was purged."""
    known = store.definitions.all()
    for name in sorted(set(types).difference(known)):
        if not (has_cursor and is_storable(name) and store.changes.names_type(name)):
            raise Refused(f"This replica has no type {name!r}. It has: {', '.join(sorted(known)) or 'none yet'}.")


def pages(store: Store, types: Collection[str], after: str | None, follow: bool) -> Iterator[FeedPage]:
    """For a command. Without `follow` it ends at the present, and with it, it waits out outages of the store."""
    cursor = None if after is None else FeedCursor.at(store.changes.ends()) if after == NOW else FeedCursor.parse(after)
    require_types(store, types, has_cursor=after not in (None, NOW))
    if not follow and not ((identity := store.replica.identity()) and identity.filled):
        raise NotYet("The replica's first fill is under way. Run `restock wait` first, or add --follow.")
    while True:
        try:
            page = read_page(store, FeedQuery(cursor, frozenset(types) or None, MAX_LIMIT))
        except LogGap as gap:
            raise Refused(f"The cursor cannot be continued: {gap}. Start again without --after.") from None
        except Outage:
            if not follow:
                raise
            time.sleep(_OUTAGE_SECONDS)
            continue
        yield page
        if (cursor := page.cursor).caught_up:
            if not follow:
                return
            time.sleep(_FOLLOW_SECONDS)


def on_one_line(json: bytes) -> bytes:
    """A JSON column may hold line breaks, though only between its values."""
    return json.replace(b"\n", b" ").replace(b"\r", b" ")


def as_lines(changes: list[FeedChange]) -> bytes:
    return b"".join(on_one_line(msgspec.json.encode(change)) + b"\n" for change in changes)


@dataclass
class _PageBuilder:
    """It moves the reader's place past each object that it adds."""

    store: Store
    query: FeedQuery
    ends: LogPosition
    sequences: dict[int, int]
    partly_read: dict[int, int]
    scanned: tuple[str, str | None] | None
    changes: list[FeedChange] = field(default_factory=list)
    bytes_left: int = field(default_factory=lambda: PAGE_BYTES)
    has_read_store: bool = False

    @property
    def room(self) -> int:
        return self.query.limit - len(self.changes) if self.bytes_left > 0 else 0

    def add_scanned(self) -> None:
        if self.scanned is None:
            return
        self.has_read_store = True
        # The log has all objects of a type that gets its first one later.
        names = self.query.types or self.store.definitions.first_ids()
        first, after = self.scanned
        for name in sorted(name for name in names if name >= first):
            self.scanned = name, after if name == first else None
            while self.room and (found := self.store.changes.scan(*self.scanned, self.room, self.bytes_left)).ids:
                self._add(name, found)
                self.scanned = name, found.ids[-1]
            if not self.room:
                return
        self.scanned = None

    def add_logged(self) -> None:
        for _ in range(_LOG_READS):
            if not self.room:
                return
            place = LogPosition(self.ends.epoch, self.sequences)
            records = self.store.changes.records(place, self.ends, self.room + sum(self.partly_read.values()))
            if not records:
                return
            self._pass(records, self._add_named(records))

    def _add_named(self, records: list[LogRecord]) -> dict[str, set[str]]:
        """Returns the ids that it has added."""
        named: dict[str, list[str]] = {}
        room = self.room
        for _, _, name, ids in self._unread(records):
            if self._is_wanted(name) and (some := ids[:room]):
                named.setdefault(name, []).extend(some)
                room -= len(some)
        added = {}
        for name, ids in named.items():
            if self.bytes_left > 0:
                found = self._present(name, distinct := list(dict.fromkeys(ids)), records)
                self._add(name, found)
                added[name] = set(found.ids)
                if len(found.ids) < len(distinct):
                    self.bytes_left = 0
        return added

    def _present(self, type_name: str, ids: list[str], records: list[LogRecord]) -> PresentObjects:
        """From memory if this process has just written them. Not after a read of the store, which may be later."""
        if not self.has_read_store:
            ends = LogPosition(self.ends.epoch, {one.partition: self.ends.sequences[one.partition] for one in records})
            found = self.store.partitions.recent.present(type_name, ids, ends)
            if found and sum(map(len, filter(None, found.documents))) <= self.bytes_left:
                return replace(found, ends=self.ends)
        self.has_read_store = True
        return self.store.changes.present(type_name, ids, self.bytes_left)

    def _pass(self, records: list[LogRecord], added: dict[str, set[str]]) -> None:
        """Move up to the first wanted id that was not added."""
        for record, start, name, ids in list(self._unread(records)):
            done = added.get(name, set())
            if self._is_wanted(name) and not done.issuperset(ids):
                if read := start + next(at for at, object_id in enumerate(ids) if object_id not in done):
                    self.partly_read[record.partition] = read
                return
            if name == next(reversed(record.ids)):
                self.sequences[record.partition] = record.sequence
                self.partly_read.pop(record.partition, None)

    def _unread(self, records: list[LogRecord]) -> Iterator[tuple[LogRecord, int, str, list[str]]]:
        """The ids of each type in each record, with the number of ids that the record has before them."""
        partly_read = dict(self.partly_read)
        for record in records:
            start, read = 0, partly_read.pop(record.partition, 0)
            for name, ids in record.ids.items():
                yield record, max(start, read), name, ids[max(0, read - start) :]
                start += len(ids)

    def _is_wanted(self, type_name: str) -> bool:
        return self.query.types is None or type_name in self.query.types

    def _add(self, type_name: str, found: PresentObjects) -> None:
        now = found.ends
        if now.epoch != self.ends.epoch or any(now.sequences[part] < at for part, at in self.ends.sequences.items()):
            raise LogGap("the store has just been restored or emptied")
        documents = [document or "null" for document in found.documents]
        self.changes += map(FeedChange, repeat(type_name), found.ids, found.versions, map(Raw, documents))
        self.bytes_left -= sum(map(len, documents))
