"""A replica's object store. Every call blocks, may be made from any thread, and may raise Outage."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock

from sqlalchemy import Connection, event

from db.database import Database
from db.settings import StoreSettings
from db.store.changes import ChangeLog
from db.store.comparisons import Comparisons
from db.store.counts import Counts
from db.store.definitions import Definitions
from db.store.delays import DelayedChanges
from db.store.exports.repositories import Exports
from db.store.fan_outs import FanOuts
from db.store.idle import IdleStore
from db.store.migrate import FORMATS, migrate, stored_format
from db.store.notes import Notes
from db.store.objects import Objects
from db.store.partitions import Partitions
from db.store.pending import PendingWork
from db.store.replica import Identity, StoreIdentity
from db.store.source_memory import SourceMemory
from db.store.unsettled import UnsettledChanges
from db.store.views import Views
from db.store.views.erasure import Erasure
from db.store.waiting import WaitingChanges
from schemas.errors import Outage, Refused


class Store:
    def __init__(self, settings: StoreSettings) -> None:
        self.database = _StoreDatabase(settings)
        self.objects = Objects(self.database)
        self.partitions = Partitions(self.database)
        self.changes = ChangeLog(self.database, self.partitions.recent)
        self.waiting = WaitingChanges(self.database)
        self.unsettled = UnsettledChanges(self.database)
        self.delayed = DelayedChanges(self.database)
        self.counts = Counts(self.database)
        self.pending = PendingWork(self.database)
        self.fan_outs = FanOuts(self.database)
        self.replica = StoreIdentity(self.database)
        self.notes = Notes(self.database)
        self.idle = IdleStore(self.database)
        self.source_memory = SourceMemory(self.database)
        self.comparisons = Comparisons(self.database)
        self.definitions = Definitions(self.database)
        self.views = Views(self.database)
        self.erasure = Erasure(self.database)
        self.exports = Exports(self.database)

    def migrate(self) -> None:
        """Create or upgrade the tables."""
        migrate(self.database)

    def upgrade_if_unused(self) -> None:
        """For a command. The workers of an older release would stop at tables that they do not know."""
        if stored_format(self.database) in FORMATS[:-1]:
            if self.replica.has_workers():
                raise Outage("store", f"{self.database} is in use by workers of an older release. Upgrade them first.")
            self.migrate()

    def identity_of(self, replica_name: str) -> Identity | None:
        """None if no worker has set the store up for this release. Another replica's store is refused."""
        if stored_format(self.database) != FORMATS[-1]:
            return None
        identity = self.replica.identity()
        if identity is not None and identity.name != replica_name:
            raise Refused(
                f"{self.database} belongs to replica {identity.name!r}, but replica.name is {replica_name!r}. "
                "Use that name, or give this replica a store of its own."
            )
        return identity

    def checkpoint(self) -> None:
        """For SQLite. Or else a commit does all of this now and then, and every writer waits for the disk."""
        self.database.read_sql("PRAGMA wal_checkpoint(PASSIVE)")

    def close(self) -> None:
        self.database.close()


class _StoreDatabase(Database):
    def __init__(self, settings: StoreSettings) -> None:
        super().__init__("store", settings.url, settings.timeout_ms)
        if self.dialect not in ("sqlite", "postgresql", "mysql"):
            raise Refused(f"{self}: a store must be SQLite, PostgreSQL, MySQL or MariaDB.")
        # SQLite has one writer, and makes the others sleep and try again. A lock hands over at once,
        # and one connection keeps its cache and its compiled statements from write to write.
        self._lock = Lock()
        self._writer = Database("store", settings.url, settings.timeout_ms) if self.dialect == "sqlite" else None
        if self._writer is not None:
            # With the default of 2 MB, a cycle's pages are written out before its commit, and read back by the next.
            event.listen(self._writer.engine, "connect", lambda raw, _: raw.execute("PRAGMA cache_size = -16000"))

    @contextmanager
    def transaction(self, timeout_ms: int | None = None, settings: str = "") -> Iterator[Connection]:
        if self._writer is None:
            with super().transaction(timeout_ms, settings) as connection:
                yield connection
        else:
            with self._lock, self._writer.transaction() as connection:
                yield connection

    def close(self) -> None:
        super().close()
        if self._writer is not None:
            self._writer.close()
