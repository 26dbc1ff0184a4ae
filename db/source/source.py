"""The source database, as objects."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from time import monotonic
from typing import TypeVar

from db.database import Database
from db.failures import DRIVER_ERRORS, statement_fault
from db.settings import SourceSettings, TypeSettings
from db.source import keys
from db.source.cursors import read_cursor, write_cursor
from db.source.layout import Mismatch, read_layout, shape_of
from db.source.mysql import MysqlSession
from db.source.postgresql import PostgresqlSession
from db.source.reader import Reader, keep
from db.source.session import Session, Table
from db.source.sqlite import SqliteSession
from schemas.errors import BadData, Conflict, Outage, Refused, TypeOutage
from schemas.limits import shorten
from schemas.objects import LoadResult, Page, Shape

T = TypeVar("T")

_SESSIONS: dict[str, type[Session]] = {
    "pysqlite": SqliteSession,
    "psycopg": PostgresqlSession,
    "pymysql": MysqlSession,
}
# Statistics can be far off for a small table, which is quick to count.
_COUNT_EXACTLY_BELOW = 100_000
_SLOW_SECONDS = 0.4
# Longer than a worker takes between two refreshes of the shape, the first good one of which ends it.
_REMEMBER_SECONDS = 15.0


class Source:
    """Safe to share between threads; every call blocks.

    Calls raise Outage if the database is unreachable, and TypeOutage if only their type cannot be read.
    """

    def __init__(self, settings: SourceSettings, types: Mapping[str, TypeSettings]) -> None:
        self.database = Database("source", settings.url, settings.timeout_ms)
        if self.database.url.get_driver_name() not in _SESSIONS:
            raise Refused(
                f"source.url: Restock cannot read {self.database.url.drivername}://. "
                "Start the URL with postgresql://, mysql://, mariadb:// or sqlite:///."
            )
        self._session_class = _SESSIONS[self.database.url.get_driver_name()]
        self._timeout_ms = settings.timeout_ms
        self._types = types
        self._readers: dict[str, Reader] = {}
        self._slow_failures: dict[str, tuple[float, TypeOutage]] = {}
        # sqlite3 gives up the GIL at every row, so two threads that fetch at once mostly wait for each other.
        self._fetching: AbstractContextManager[object] = (
            threading.Lock() if self.database.dialect == "sqlite" else nullcontext()
        )

    def close(self) -> None:
        self.database.close()

    def shape(self, type_name: str, refresh: bool = False) -> Shape:
        if not refresh:
            return self._reader(type_name).shape
        with self._noting_slow_failure(type_name):
            return self._refresh(type_name).shape

    def load(self, type_name: str, ids: list[str]) -> LoadResult:
        """Read distinct ids on a fresh snapshot. An object that cannot be read fails alone."""
        until, failure = self._slow_failures.get(type_name, (0.0, None))
        if failure is not None and monotonic() < until:
            raise failure.with_traceback(None)
        with self._noting_slow_failure(type_name):
            return self._following(type_name, lambda reader: self._load(reader, ids))

    def scan(self, type_name: str, cursor: str | None, limit: int) -> Page:
        """Up to `limit` objects after the cursor. If the key has changed since, the scan starts again."""
        return self._following(type_name, lambda reader: self._scan(reader, cursor, limit))

    def present(self, type_name: str, ids: list[str]) -> set[str]:
        """The ids that the source has under exactly this spelling."""
        return self._following(type_name, lambda reader: self._present(reader, ids))

    def count(self, type_name: str) -> int:
        """The number of objects, or for a large table the database's estimate."""
        return self._following(type_name, self._count)

    def tables(self) -> dict[str, Table]:
        """Those in the default schema."""
        with self._session(None) as session:
            tables = {name: session.table(None, name) for name in session.table_names(None, views=False)}
        return {name: table for name, table in tables.items() if table}

    @contextmanager
    def _session(self, type_name: str | None, snapshot: bool = False) -> Iterator[Session]:
        try:
            with self._fetching, self.database.snapshot() if snapshot else self.database.connect() as connection:
                try:
                    raw = connection.connection.driver_connection
                    yield self._session_class(raw, connection.info, self._timeout_ms)
                except DRIVER_ERRORS as error:
                    if type_name and (fault := statement_fault(error)):
                        raise TypeOutage(type_name, fault) from error
                    raise
        except Conflict as conflict:
            # A standby cancels readers that hold up its recovery.
            raise Outage("source", f"{self.database}: {conflict}") from conflict

    @contextmanager
    def _noting_slow_failure(self, type_name: str) -> Iterator[None]:
        """Waiting on a locked table at every load would hold up the other types, so loads fail at once for a while."""
        began = monotonic()
        try:
            yield
        except TypeOutage as failure:
            if monotonic() - began > _SLOW_SECONDS:
                self._slow_failures[type_name] = (monotonic() + _REMEMBER_SECONDS, failure)
            raise
        self._slow_failures.pop(type_name, None)

    def _reader(self, type_name: str) -> Reader:
        return self._readers.get(type_name) or self._refresh(type_name)

    def _refresh(self, type_name: str) -> Reader:
        if type_name not in self._types:
            raise Refused(f"There is no type {type_name}. Define it under [types.{type_name}] in restock.toml.")
        settings = self._types[type_name]
        try:
            with self._session(type_name) as session:
                layout = read_layout(session, settings)
                reader = self._readers.get(type_name)
                if reader is None or reader.layout != layout:
                    reader = Reader(session, layout, shape_of(type_name, settings, layout))
                    self._readers[type_name] = reader
                return reader
        except (Mismatch, BadData, TypeOutage) as error:
            # The old statements may still run, but the type stays paused until the cause is gone.
            self._readers.pop(type_name, None)
            raise error if isinstance(error, TypeOutage) else TypeOutage(type_name, str(error)) from None

    def _following(self, type_name: str, read: Callable[[Reader], T]) -> T:
        """Read, and if that fails because the table has changed, read again in its new shape."""
        reader = self._reader(type_name)
        while True:
            try:
                return read(reader)
            except TypeOutage:
                stale, reader = reader, self._refresh(type_name)
                if reader.layout == stale.layout:
                    raise

    def _load(self, reader: Reader, ids: list[str]) -> LoadResult:
        if keys.well_spelled(reader.key, ids):
            loaded = self._find(reader, ids)
            if not loaded.aliases and len(loaded.ids) + len(loaded.absent) + len(loaded.failed) == len(ids):
                return loaded
            return _answer(loaded, dict(zip(ids, ids, strict=True)), {})
        spelled, complaints = self._spell(reader, ids)
        return _answer(self._find(reader, list(dict.fromkeys(spelled.values()))), spelled, complaints)

    def _spell(self, reader: Reader, ids: list[str]) -> tuple[dict[str, str], dict[str, str]]:
        """The spelling to look for, and why an id fails unless it is found."""
        spelled, complaints = {}, {}
        for asked in ids:
            try:
                spelled[asked], complaint = keys.spell(reader.key, asked, self._session_class.dynamic)
            except ValueError as error:
                complaint = str(error)
            if complaint:
                complaints[asked] = shorten(complaint)
        return spelled, complaints

    def _find(self, reader: Reader, ids: list[str]) -> LoadResult:
        """Halve the ids until each bad row stands alone."""
        try:
            with self._session(reader.shape.type, reader.needs_snapshot) as session:
                return reader.find(session, ids)
        except BadData as error:
            if len(ids) == 1:
                return LoadResult(reader.shape, failed={ids[0]: shorten(str(error))})
        half = len(ids) // 2
        return _merge(self._find(reader, ids[:half]), self._find(reader, ids[half:]))

    def _scan(self, reader: Reader, cursor: str | None, limit: int) -> Page:
        after = read_cursor(reader.key, cursor)
        try:
            with self._session(reader.shape.type, bool(reader.layout.children)) as session:
                loaded, position = reader.page(session, after, limit)
        except BadData:
            with _whole_type(reader), self._session(reader.shape.type) as session:
                ids, position = reader.page_of_ids(session, after, limit)
            found = self._load(reader, ids)
            loaded = LoadResult(reader.shape, found.ids, found.versions, found.documents, failed=found.failed)
        loaded.failed = {_printable(object_id): reason for object_id, reason in loaded.failed.items()}
        return Page(loaded, write_cursor(reader.key, position))

    def _present(self, reader: Reader, ids: list[str]) -> set[str]:
        if not keys.well_spelled(reader.key, ids):
            ids = [asked for asked, own in self._spell(reader, ids)[0].items() if asked == own]
        try:
            with self._session(reader.shape.type) as session:
                return set(ids).intersection(reader.present(session, ids))
        except BadData:
            if len(ids) == 1:
                return set()
        half = len(ids) // 2
        return self._present(reader, ids[:half]) | self._present(reader, ids[half:])

    def _count(self, reader: Reader) -> int:
        settings = self._types[reader.shape.type]
        with _whole_type(reader), self._session(reader.shape.type) as session:
            estimate = session.estimate(settings.schema_name, settings.table) if settings.table else None
            return estimate if estimate and estimate >= _COUNT_EXACTLY_BELOW else reader.count(session)


@contextmanager
def _whole_type(reader: Reader) -> Iterator[None]:
    """Around a statement whose failure cannot be laid on one object."""
    try:
        yield
    except BadData as error:
        detail = f"its keys cannot be listed: {error}. Correct the row or the query."
        raise TypeOutage(reader.shape.type, detail) from error


def _printable(object_id: str) -> str:
    return object_id.encode(errors="backslashreplace").decode()


def _merge(loaded: LoadResult, other: LoadResult) -> LoadResult:
    if loaded.aliases or other.aliases:
        # Both halves can have been led to the same row. The later load wins.
        later = {*other.ids, *other.absent, *other.failed}
        keep(loaded, [object_id not in later for object_id in loaded.ids])
    loaded.ids += other.ids
    loaded.versions += other.versions
    loaded.documents += other.documents
    loaded.absent += other.absent
    loaded.aliases |= other.aliases
    loaded.failed |= other.failed
    return loaded


def _answer(found: LoadResult, spelled: dict[str, str], complaints: dict[str, str]) -> LoadResult:
    """Restate what was found under the ids that were asked for, each in one place."""
    loaded = LoadResult(found.shape, found.ids, found.versions, found.documents, failed=dict(complaints))
    versions = dict(zip(found.ids, found.versions, strict=True))
    for asked, spelling in spelled.items():
        own = found.aliases.get(spelling, spelling)
        if own in found.failed:
            loaded.failed[asked] = found.failed[own]
        elif own in versions:
            loaded.failed.pop(asked, None)
            if own != asked:
                loaded.aliases[asked], loaded.alias_versions[asked] = own, versions[own]
        elif asked not in complaints:
            if own == asked:
                loaded.absent.append(asked)
            else:
                loaded.aliases[asked] = own
    keep(loaded, [own in spelled and own not in loaded.failed and own not in loaded.aliases for own in loaded.ids])
    return loaded
