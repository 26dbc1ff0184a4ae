"""The outbox: changes that the source's writers commit together with their data.

There is no cursor, because rows do not commit in the order of their numbers or times. A relay leases
the rows that it can see, and deletes exactly those once they are sent. No transaction stays open in between.
"""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from msgspec import Struct
from sqlalchemy import Connection, inspect

from db.database import Database
from schemas.limits import MAX_ID_CHARS

TABLE = "restock_outbox"
# Other relays leave leased rows alone for this long. It is also the delay after a relay dies.
LEASE_MS = 5_000
_COUNTED_ROWS = 10_000
# Long enough to stay invalid, and short enough for the dead letter to fit in a record.
_KEPT_CHARS = 4 * MAX_ID_CHARS
# From 1000 values on, MariaDB turns IN into a join that may scan, and so wait for uncommitted rows.
_ROWS_PER_STATEMENT = 900

# The database's own clock, so that the relays' clocks do not matter.
_NOW_MS = {
    "postgresql": "(date_part('epoch', clock_timestamp()) * 1000)::bigint",
    "mysql": "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(3)) DIV 1000",
    "sqlite": "CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER)",
}
_SERIAL = {
    "postgresql": "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
    "mysql": "BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY",
    # Without AUTOINCREMENT, SQLite would use the number of a deleted row again.
    "sqlite": "INTEGER PRIMARY KEY AUTOINCREMENT",
}
_OPTIONS = {
    # Vacuum often, and never shrink the file: that takes a lock which would stop the writers.
    "postgresql": " WITH (autovacuum_vacuum_scale_factor = 0, vacuum_truncate = false)",
    "mysql": " ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_bin",
    "sqlite": "",
}


def create_table_sql(dialect: str, name: str = TABLE) -> str:
    return f"""CREATE TABLE IF NOT EXISTS {name} (
  seq {_SERIAL[dialect]},
  type VARCHAR(255) NOT NULL,
  id TEXT,
  op VARCHAR(255) NOT NULL DEFAULT 'refresh',
  version BIGINT,
  created_at BIGINT NOT NULL DEFAULT ({_NOW_MS[dialect]}),
  leased_until BIGINT NOT NULL DEFAULT 0
){_OPTIONS[dialect]}"""


class OutboxRow(Struct, gc=False):
    """As it was written, valid or not. SQLite accepts any value as a version."""

    seq: int
    created_at: int
    type: str
    id: str | None
    op: str
    version: int | float | str | None


class Outbox:
    """Every call blocks, and may raise Outage or Conflict."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._dialect = database.dialect
        self._by_seq = f"{TABLE} FORCE INDEX (PRIMARY)" if self._dialect == "mysql" else TABLE

    def exists(self) -> bool:
        with self._database.connect() as connection:
            return inspect(connection).has_table(TABLE)

    def take(self, limit: int) -> list[OutboxRow]:
        """Lease the oldest committed rows that no relay holds. With none, this is one small read."""
        now = _NOW_MS[self._dialect]
        free = f"FROM {self._by_seq} WHERE leased_until <= {now} ORDER BY seq"
        if not self._read(f"SELECT seq {free} LIMIT 1"):
            return []
        texts = ", ".join(f"substr({column}, 1, {_KEPT_CHARS})" for column in ("type", "id", "op"))
        lock = "" if self._dialect == "sqlite" else "FOR UPDATE SKIP LOCKED"
        with self._writing() as connection:
            found = _run(connection, f"SELECT seq, created_at, {texts}, version {free} LIMIT {limit:d} {lock}")
            rows = [OutboxRow(*values) for values in found]
            for these in _conditions(rows):
                _run(connection, f"UPDATE {self._by_seq} SET leased_until = {now} + {LEASE_MS} WHERE {these}")
        return rows

    def delete(self, rows: Sequence[OutboxRow]) -> None:
        """Call this once the broker has confirmed the rows, whether or not their lease is over."""
        # MySQL takes an index hint only in this form of DELETE.
        delete = f"DELETE {TABLE}" if self._dialect == "mysql" else "DELETE"
        # If the table was emptied or made again meanwhile, newer rows may have these numbers.
        newest = max((row.created_at for row in rows), default=0)
        with self._writing() as connection:
            for these in _conditions(rows):
                _run(connection, f"{delete} FROM {self._by_seq} WHERE {these} AND created_at <= {newest:d}")

    def mark(self) -> int | None:
        """The highest number visible now: None without rows, or without the table."""
        return self._read(f"SELECT max(seq) FROM {TABLE}")[0][0] if self.exists() else None

    def holds_up_to(self, mark: int) -> bool:
        """Whether a row that `mark` covers is still unsent."""
        lowest = self._read(f"SELECT min(seq) FROM {TABLE}")[0][0] if self.exists() else None
        return lowest is not None and lowest <= mark

    def backlog(self) -> tuple[int, int]:
        """The unsent rows, and the first one's age in ms. Past 10,000 rows the count is an upper bound."""
        if not self.exists():
            return 0, 0
        [(counted, span, age_ms)] = self._read(
            f"SELECT (SELECT count(*) FROM (SELECT seq FROM {TABLE} ORDER BY seq LIMIT {_COUNTED_ROWS}) s),"
            f" (SELECT max(seq) FROM {TABLE}) - (SELECT min(seq) FROM {TABLE}) + 1,"
            f" {_NOW_MS[self._dialect]} - (SELECT created_at FROM {TABLE} ORDER BY seq LIMIT 1)"
        )
        return counted if counted < _COUNTED_ROWS else span, max(0, int(age_ms or 0))

    def _read(self, sql: str) -> Sequence[Any]:
        with self._database.connect() as connection:
            return _run(connection, sql)

    @contextmanager
    def _writing(self) -> Iterator[Connection]:
        with self._database.transaction() as connection:
            if self._dialect == "mysql":
                # Begin again without gap locks, which would hold up the writers' inserts.
                for statement in ("ROLLBACK", "SET TRANSACTION ISOLATION LEVEL READ COMMITTED", "BEGIN"):
                    _run(connection, statement)
            elif self._dialect == "postgresql":
                # Losing a lease or a delete in a crash only sends the rows again.
                _run(connection, "SET LOCAL synchronous_commit = off")
                # A queue's statistics are always out of date, and lead to sorting the backlog for each page.
                _run(connection, "SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off")
            yield connection


def _conditions(rows: Sequence[OutboxRow]) -> Iterator[str]:
    for start in range(0, len(rows), _ROWS_PER_STATEMENT):
        yield f"seq IN ({','.join(str(row.seq) for row in rows[start : start + _ROWS_PER_STATEMENT])})"


def _run(connection: Connection, sql: str) -> Sequence[Any]:
    driver = connection.connection.driver_connection
    if isinstance(driver, sqlite3.Connection):
        return _run_sqlite(driver, sql)
    result = connection.exec_driver_sql(sql)
    return result.all() if result.returns_rows else []


def _run_sqlite(driver: sqlite3.Connection, sql: str) -> Sequence[Any]:
    """SQLite lets any bytes into any column. Those that are not UTF-8 must not make the page unreadable."""
    usual, driver.text_factory = driver.text_factory, bytes
    try:
        return [
            [value.decode(errors="surrogateescape") if isinstance(value, bytes) else value for value in row]
            for row in driver.execute(sql)
        ]
    finally:
        driver.text_factory = usual
