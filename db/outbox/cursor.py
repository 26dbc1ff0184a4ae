"""Reading the outbox on SQLite, with hardly a write.

A transaction that has read cannot write once anybody else has, whatever its busy time-out. So the relay keeps its
place outside the database. With one writer, rows commit in the order of their numbers, and a cursor misses none.
Relays that race for the cursor, or lose it, only send rows twice.
"""

import sqlite3
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

import msgspec

from db.database import Database
from db.outbox.notes import FileNotes
from db.outbox.table import LEASE_MS, TABLE, TEXTS, UNTAKEN_RESYNC, OutboxRow
from schemas.clock import now_ms

# Sent rows are deleted when nobody has written for so long, or when there are so many.
QUIET_SECONDS = 5.0
SENT_ROWS_KEPT = 200_000
# Taking a resync is a write too. It waits for a pause, but other rows wait behind it.
PAUSE_SECONDS = 1.0
PAUSE_AWAITED_SECONDS = 15.0


class OutboxCursor(msgspec.Struct, frozen=True):
    """The last row that was sent."""

    seq: int = 0
    created_at: int = 0
    leased_until: int = 0

    @property
    def sql(self) -> str:
        """Its number, while that very row is there. In a restored or recreated outbox, every row is unsent."""
        same = f"seq = {self.seq} AND CAST(created_at AS INTEGER) = {self.created_at}"
        return f"coalesce((SELECT seq FROM {TABLE} WHERE {same}), {-(2**63)})"


class CursorReader:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._notes = FileNotes(database)
        self._resync_seen_at: float | None = None
        self._deleted_up_to = OutboxCursor()

    def unsent(self) -> str:
        """What follows FROM."""
        return f"{TABLE} WHERE seq > {self._cursor().sql}"

    def take(self, limit: int) -> list[OutboxRow]:
        cursor = self._cursor()
        if 0 < cursor.leased_until - now_ms() <= LEASE_MS:
            return []
        page = self._page(cursor, limit)
        if page and page[0][-1] and self._take_resyncs():
            page = self._page(cursor, limit)
        rows = [OutboxRow.decoded(values[:-1]) for values in takewhile(lambda values: not values[-1], page)]
        if len(page) < limit:
            self._delete_sent(cursor)
        if not rows or self._cursor() != cursor:
            return []
        self._resync_seen_at = None
        self._keep(OutboxCursor(cursor.seq, cursor.created_at, now_ms() + LEASE_MS))
        return rows

    def confirm(self, rows: Sequence[OutboxRow]) -> None:
        self._keep(OutboxCursor(rows[-1].seq, rows[-1].created_at))

    def _cursor(self) -> OutboxCursor:
        try:
            return msgspec.json.decode(self._notes.get("cursor") or "{}", type=OutboxCursor)
        except msgspec.DecodeError:
            return OutboxCursor()

    def _keep(self, cursor: OutboxCursor) -> None:
        self._notes.put("cursor", msgspec.json.encode(cursor).decode())

    def _page(self, cursor: OutboxCursor, limit: int) -> list[Any]:
        """The last value of each row says whether it has switched triggers off."""
        return self._read(
            f"SELECT seq, CAST(created_at AS INTEGER), {', '.join(TEXTS)}, version, {UNTAKEN_RESYNC}"
            f" FROM {TABLE} WHERE seq > {cursor.sql} ORDER BY seq LIMIT {limit:d}"
        )

    def _take_resyncs(self) -> bool:
        """Switch the triggers on again. Only a resync that is sent after that covers all that they skipped."""
        self._resync_seen_at = self._resync_seen_at or time.monotonic()
        overdue = time.monotonic() > self._resync_seen_at + PAUSE_AWAITED_SECONDS
        take = f"UPDATE {TABLE} SET leased_until = 1 WHERE {UNTAKEN_RESYNC}"
        return (overdue or self._unwritten_for(PAUSE_SECONDS)) and self._write_unless_busy(take)

    def _delete_sent(self, cursor: OutboxCursor) -> None:
        if cursor == self._deleted_up_to:
            return
        [(first, last)] = self._read(f"SELECT min(seq), {cursor.sql} FROM {TABLE}")
        if first is None or last < first:
            self._deleted_up_to = cursor
        elif last - first >= SENT_ROWS_KEPT or self._unwritten_for(QUIET_SECONDS):
            self._write_unless_busy(f"DELETE FROM {TABLE} WHERE seq <= min({cursor.sql}, {first + SENT_ROWS_KEPT})")

    def _unwritten_for(self, seconds: float) -> bool:
        written_at = 0.0
        for suffix in ("", "-wal", "-journal"):
            with suppress(OSError):
                written_at = max(written_at, Path(f"{self._notes.database_file}{suffix}").stat().st_mtime)
        return abs(time.time() - written_at) >= seconds

    def _write_unless_busy(self, sql: str) -> bool:
        """Waiting for the lock would get it just when the application is at work."""
        with self._database.connect() as connection:
            driver: Any = connection.connection.driver_connection
            [(usual,)] = driver.execute("PRAGMA busy_timeout")
            driver.execute("PRAGMA busy_timeout = 0")
            try:
                driver.execute(sql)
            except sqlite3.OperationalError as error:
                if not error.sqlite_errorname.startswith("SQLITE_BUSY"):
                    raise
                return False
            finally:
                driver.execute(f"PRAGMA busy_timeout = {usual:d}")
        return True

    def _read(self, sql: str) -> list[Any]:
        """SQLite lets any bytes into any column, so texts come as bytes."""
        with self._database.connect() as connection:
            driver: Any = connection.connection.driver_connection
            usual, driver.text_factory = driver.text_factory, bytes
            try:
                return list(driver.execute(sql))
            finally:
                driver.text_factory = usual
