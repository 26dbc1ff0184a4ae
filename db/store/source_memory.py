"""What the store remembers of its source. Each note is replaced together with the work that its change calls for."""

from collections.abc import Mapping, Sequence

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, insert, select, update

from db.database import Database
from db.source.inspector.history import History
from db.source.inspector.signatures import Signature
from db.store.fences import lock_partitions
from db.store.notes import read_notes, write_notes
from db.store.pending import add_scans
from db.store.tables import notes, refreshes, waiting
from schemas.errors import Conflict
from schemas.waiting import Key, Scan

_SOURCE, _NAME, _SIGNATURE = "source", "history", "signature"
_THE_RECORD = (notes.c.kind == _SOURCE) & (notes.c.name == _NAME)


class SourceChange(Struct, frozen=True):
    detail: str
    # Its scans are due by then.
    at: int
    repaired_at: int | None = None


class StandbyLag(Struct, frozen=True):
    since: int
    # It ends when the standby has replayed this, and has no fault.
    goal: int
    # Why it is behind, once that is more than the moment that replay takes.
    reason: str | None = None
    # A compare has seen the standby as it was meanwhile.
    compared: bool = False


class SourceRecord(Struct, frozen=True):
    history: History
    change: SourceChange | None = None
    lag: StandbyLag | None = None
    # Objects that were loaded lately, newest first. A restore would undo their changes before any others.
    recent: tuple[Key, ...] = ()
    # How many spot checks were called for, the last of those that a truncation called for, and how many are done.
    checks_ordered: int = 0
    truncation_check: int = 0
    checks_done: int = 0


class SourceMemory:
    def __init__(self, database: Database) -> None:
        self._database = database

    def record(self) -> SourceRecord | None:
        with self._database.connect() as connection:
            return read_notes(connection, _SOURCE, SourceRecord).get(_NAME)

    def swap(
        self,
        before: SourceRecord | None,
        after: SourceRecord,
        scans: Sequence[Scan] = (),
        reload_since: int | None = None,
    ) -> None:
        """Raises Conflict unless the record is still `before`. It waits for no other worker, which may be frozen."""
        with self._database.transaction() as connection:
            if before is None:
                lock_partitions(connection, [0])
                if read_notes(connection, _SOURCE, SourceRecord):
                    raise Conflict("another worker has noted the source first")
                write_notes(connection, _SOURCE, {_NAME: after})
            elif _lock_record(connection) == before:
                _write_record(connection, after)
            else:
                raise Conflict("another worker has noted the source's history since")
            add_scans(connection, scans)
            if reload_since is not None:
                _reload(connection, reload_since)

    def signatures(self) -> dict[str, Signature]:
        with self._database.connect() as connection:
            return read_notes(connection, _SIGNATURE, Signature)

    def swap_signatures(
        self,
        before: Mapping[str, Signature],
        after: Mapping[str, Signature],
        scans: Sequence[Scan],
        change: SourceChange | None,
    ) -> None:
        """Raises Conflict unless those in `after` are still as in `before`."""
        with self._database.transaction() as connection:
            lock_partitions(connection, [0])
            known = read_notes(connection, _SIGNATURE, Signature)
            if any(known.get(name) != before.get(name) for name in after):
                raise Conflict("another worker has noted the source's shape since")
            if change is not None:
                if (record := _lock_record(connection)) is None:
                    raise Conflict("another worker is noting the source's history")
                if record.change is not None and record.change.repaired_at is None:
                    # Another database has other tables too, and the first cause says more.
                    change = SourceChange(record.change.detail, change.at)
                _write_record(connection, msgspec.structs.replace(record, change=change))
            write_notes(connection, _SIGNATURE, after)
            add_scans(connection, scans)

    def reload(self, since: int) -> None:
        """Order a refresh of every object that waits, or is watched, for a change that came since then."""
        with self._database.transaction() as connection:
            _reload(connection, since)


def _lock_record(connection: Connection) -> SourceRecord | None:
    text = connection.scalar(select(notes.c.value).where(_THE_RECORD).with_for_update(skip_locked=True))
    return None if text is None else msgspec.json.decode(text, type=SourceRecord)


def _write_record(connection: Connection, record: SourceRecord) -> None:
    connection.execute(update(notes).where(_THE_RECORD).values(value=msgspec.json.encode(record).decode()))


def _reload(connection: Connection, since: int) -> None:
    objects = select(waiting.c.part, waiting.c.type, waiting.c.id).where(waiting.c.since >= since)
    connection.execute(insert(refreshes).from_select(["part", "type", "id"], objects))
