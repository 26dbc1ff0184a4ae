"""Reading the change log. A reader notes its end, scans the objects, and then follows the records.

A record names objects and nothing more. The reader asks for their present documents, so it never sees one go back.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import accumulate
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, bindparam, delete, exists, func, or_, select, union_all

from db.database import Database, Repository
from db.store.bulk import chunks
from db.store.exports.tables import sink_partitions, sinks
from db.store.log_writes import NO_PREVIOUS, start_epoch
from db.store.pending import add_scans
from db.store.prepared import Query, fetch
from db.store.present import Found, find_ids, find_page
from db.store.recent import RecentWrites
from db.store.tables import changes, partitions
from schemas.changes import LogGap, LogPosition, LogRecord, PresentObjects
from schemas.limits import PAGE_BYTES
from schemas.placement import partitions_of
from schemas.waiting import Scan

# The epoch of a store in which an older release has written objects, and no new epoch has begun since.
UNLOGGED = 0
# What one call of `records` looks at.
_PARTITIONS_PER_READ = 32
_RECORDS_PER_PARTITION = 32
# SQLite refuses a condition of 1,000 terms.
_PARTITIONS_PER_SUM = 256
_RECORDS_PER_TRIM = 2000
_IDS_PER_SEARCH = 50_000
_IS_LOGGED = partitions.c.logged_stamp == partitions.c.stamp
_ENDS = select(partitions.c.part, partitions.c.epoch, partitions.c.sequence, _IS_LOGGED)
_EXPORTED = (
    select(sink_partitions.c.part, func.min(sink_partitions.c.position))
    .join(sinks, sinks.c.name == sink_partitions.c.sink)
    .where(sinks.c.active)
    .group_by(sink_partitions.c.part)
)
_NO_LIMIT = 2**63 - 1
_decode_ids = msgspec.json.Decoder(dict[str, list[str]]).decode


class LogBacklog(NamedTuple):
    changes: int
    oldest_at: int | None


class ChangeLog(Repository):
    def __init__(self, database: Database, recent: RecentWrites) -> None:
        super().__init__(database)
        self._recent = recent

    def ends(self) -> LogPosition:
        with self._database.connect() as connection:
            ends = read_ends(connection)
        if ends.epoch != UNLOGGED:
            return ends
        with self._database.transaction() as connection:
            start_epoch(connection)
            return read_ends(connection)

    def records(self, after: LogPosition, ends: LogPosition, limit: int) -> list[LogRecord]:
        """The next records of the partitions in `after`, oldest first. Raises LogGap.

        Read `ends` after `after` was known. The list stops once it names `limit` objects, and may stop sooner, but it
        is empty only if nothing is left before `ends`.
        """
        if after.epoch != ends.epoch or not after.sequences.keys() <= ends.sequences.keys():
            raise LogGap("the store was restored, emptied or replaced, or its partitions have changed")
        behind = sorted((at, number) for number, at in after.sequences.items() if at != ends.sequences[number])
        starts = {number: at for at, number in behind[:_PARTITIONS_PER_READ]}
        if not starts:
            return []
        if known := self._recent.records(starts, ends, limit):
            return known
        with self._database.snapshot() as connection:
            heads = sorted(fetch(connection, _heads(len(starts)), _bounds(starts, ends.sequences)))
            _require_unbroken(starts, heads)
            reached = {}
            for sequence, number, _, size in heads:
                reached[number] = sequence
                if (limit := limit - size) <= 0:
                    break
            bounds = _bounds({number: starts[number] for number in reached}, reached)
            rows = sorted(fetch(connection, _bodies(len(reached)), bounds))
        return [LogRecord(number, sequence, _decode_ids(ids)) for sequence, number, ids in rows]

    def present(self, type_name: str, ids: Sequence[str], max_bytes: int = PAGE_BYTES) -> PresentObjects:
        """The first of these objects, in their order: as many as fit, and at least one. Ask again for the rest."""
        with self._database.snapshot() as connection:
            found = find_ids(connection, type_name, ids)
            return _in_order(connection, type_name, ids, found, max_bytes)

    def scan(self, type_name: str, after: str | None, limit: int, max_bytes: int = PAGE_BYTES) -> PresentObjects:
        """The objects after that id, in order. Only an empty page is the last."""
        with self._database.snapshot() as connection:
            found = find_page(connection, type_name, after, limit)
            return _in_order(connection, type_name, sorted(found.ids), found, max_bytes)

    def backlog(self, after: Mapping[int, int]) -> LogBacklog:
        """How many changes follow these sequences, and when the first was written."""
        later = [(changes.c.part == number) & (changes.c.sequence > at) for number, at in after.items()]
        totals = select(func.sum(changes.c.size), func.min(changes.c.written_at))
        rows = [self._database.read(totals.where(or_(*some)))[0] for some in chunks(later, _PARTITIONS_PER_SUM)]
        times = [oldest_at for _, oldest_at in rows if oldest_at is not None]
        return LogBacklog(sum(int(count or 0) for count, _ in rows), min(times, default=None))

    def names_object(self, type_name: str, object_id: str, since: LogPosition) -> bool | None:
        """Since then, or since the epoch began if that is later. None if the log does not go back so far."""
        ends = self.ends()
        [number] = partitions_of(type_name, [object_id], len(ends.sequences))
        place = LogPosition(ends.epoch, {number: since.sequences[number] if since.epoch == ends.epoch else ends.epoch})
        with suppress(LogGap):
            while records := self.records(place, ends, _IDS_PER_SEARCH):
                if any(object_id in record.ids.get(type_name, ()) for record in records):
                    return True
                place.sequences[number] = records[-1].sequence
            return False
        return None

    def names_type(self, type_name: str) -> bool:
        """It may read the whole log."""
        named = exists().where(changes.c.ids.contains(f'"{type_name}":[', autoescape=True))
        return bool(self._database.read(select(named))[0][0])

    def may_have_held(self, type_name: str) -> bool:
        """False only if the log goes back to the empty store, and never names the type."""
        first = select(changes.c.previous).where(changes.c.part == 0).order_by(changes.c.sequence).limit(1)
        return self._database.read(first) != [(NO_PREVIOUS,)] or self.names_type(type_name)

    def start_epoch(self, repair: Sequence[Scan]) -> None:
        """Make every reader start again. A sink that saw the epoch without its repair would send old documents."""
        with self._database.transaction() as connection:
            start_epoch(connection)
            add_scans(connection, repair)

    def trim(self, before_ms: int) -> None:
        """Delete the records written before then, some at a time, so that cycles go on in between.

        Those that a sink has yet to take stay. In a long outage the exporter notes their ids, and moves past them.
        """
        self._recent.forget_records()
        exported = dict(self._database.read(_EXPORTED))
        for number in self._partitions_with_records():
            own = (changes.c.part == number) & (changes.c.sequence <= exported.get(number, _NO_LIMIT))
            oldest = select(changes.c.sequence, changes.c.written_at).where(own).order_by(changes.c.sequence)
            while (first := self._database.read(oldest.limit(1))) and first[0].written_at < before_ms:
                page = oldest.limit(_RECORDS_PER_TRIM).subquery()
                [(last,)] = self._database.read(select(func.max(page.c.sequence)).where(page.c.written_at < before_ms))
                self._database.write(delete(changes).where(own, changes.c.sequence <= (last or 0)))

    def _partitions_with_records(self) -> range:
        """Some may be from a topic that had more."""
        highest = self._database.read(select(func.max(changes.c.part)))[0][0]
        return range(0 if highest is None else highest + 1)


def read_ends(connection: Connection) -> LogPosition:
    rows = sorted(fetch(connection, _ENDS))
    epoch = rows[0][1] if rows and all(is_logged for *_, is_logged in rows) else UNLOGGED
    return LogPosition(epoch, {number: sequence for number, _, sequence, _ in rows})


def _require_unbroken(starts: Mapping[int, int], heads: Sequence[Any]) -> None:
    reached = dict(starts)
    for sequence, number, previous, _ in heads:
        if previous == reached[number]:
            reached[number] = sequence
        else:
            reached[number] = starts[number]
            break
    if any(reached[number] == at for number, at in starts.items()):
        raise LogGap("the changes after it are older than changes.retention_ms, or the store was restored")


def _bounds(starts: Mapping[int, int], ends: Mapping[int, int]) -> dict[str, int]:
    values: dict[str, int] = {}
    for at, (number, start) in enumerate(starts.items()):
        values |= {f"n{at}": number, f"s{at}": start, f"e{at}": ends[number]}
    return values


def _range(at: int) -> Any:
    sequence = changes.c.sequence
    return (
        (changes.c.part == bindparam(f"n{at}")) & (sequence > bindparam(f"s{at}")) & (sequence <= bindparam(f"e{at}"))
    )


@cache
def _heads(count: int) -> Query:
    columns = select(changes.c.sequence, changes.c.part, changes.c.previous, changes.c.size)
    first = columns.order_by(changes.c.sequence).limit(_RECORDS_PER_PARTITION)
    return union_all(*(select(first.where(_range(at)).subquery()) for at in range(count)))


@cache
def _bodies(count: int) -> Query:
    columns = select(changes.c.sequence, changes.c.part, changes.c.ids)
    return union_all(*(columns.where(_range(at)) for at in range(count)))


def _in_order(
    connection: Connection, type_name: str, ids: Sequence[str], found: Found, max_bytes: int
) -> PresentObjects:
    if sum(found.sizes) > max_bytes:
        sizes = dict(zip(found.ids, found.sizes, strict=True))
        totals = accumulate(sizes.get(object_id, 0) for object_id in ids)
        ids = ids[: max(1, sum(total <= max_bytes for total in totals))]
    versions = dict(zip(found.ids, found.versions, strict=True))
    documents = dict(zip(found.ids, found.documents, strict=True))
    if not all(found.documents) and (large := [object_id for object_id in ids if documents.get(object_id) == ""]):
        whole = find_ids(connection, type_name, large, whole=True)
        documents.update(zip(whole.ids, whole.documents, strict=True))
    return PresentObjects(read_ends(connection), list(ids), list(map(versions.get, ids)), list(map(documents.get, ids)))
