"""Reading the outbox on PostgreSQL and MySQL.

There is no cursor, because rows do not commit in the order of their numbers or times. A relay leases
the rows that it can see, and deletes exactly those once they are sent. No transaction stays open in between.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from db.database import FOLLOW_INDEXES, Database
from db.outbox.table import LEASE_MS, NOW_MS, TABLE, TEXTS, OutboxRow

# From 1000 values on, MariaDB turns IN into a join that may scan, and so wait for uncommitted rows.
_ROWS_PER_STATEMENT = 900
# PostgreSQL's encodings that let a text hold bytes which are no character.
_UNCHECKED = {"SQL_ASCII": "utf-8"} | {f"WIN{page}": f"cp{page}" for page in (874, *range(1250, 1259))}
# Losing a lease or a delete in a crash only sends the rows again.
_POSTGRESQL_SETTINGS = f"SET LOCAL synchronous_commit = off; {FOLLOW_INDEXES}"


class LeaseReader:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._dialect = database.dialect
        self._by_seq = f"{TABLE} FORCE INDEX (PRIMARY)" if self._dialect == "mysql" else TABLE
        # The last take did, so the next need not look before it locks.
        self._found_rows = False

    def unsent(self) -> str:
        """What follows FROM."""
        return TABLE

    def take(self, limit: int) -> list[OutboxRow]:
        now = NOW_MS[self._dialect]
        free = f"FROM {self._by_seq} WHERE leased_until <= {now} ORDER BY seq"
        if not self._found_rows:
            with self._database.connect() as connection:
                if not connection.exec_driver_sql(f"SELECT seq {free} LIMIT 1").all():
                    return []
        codec = self._codec
        texts = ", ".join(f"convert_to({text}, getdatabaseencoding())" if codec else text for text in TEXTS)
        columns, page = f"seq, created_at, {texts}, version", f"{free} LIMIT {limit:d} FOR UPDATE SKIP LOCKED"
        lease = f"UPDATE {self._by_seq} SET leased_until = {now} + {LEASE_MS} WHERE"
        with self._writing() as cursor:
            if self._dialect == "postgresql":
                cursor.execute(f"{lease} seq = ANY(ARRAY(SELECT seq {page})) RETURNING {columns}")
                found = sorted(cursor.fetchall())
            else:
                cursor.execute(f"SELECT {columns} {page}")
                found = cursor.fetchall()
                for these in _conditions([values[0] for values in found]):
                    cursor.execute(f"{lease} {these}")
        self._found_rows = bool(found)
        return [OutboxRow.decoded(values, codec) if codec else OutboxRow(*values) for values in found]

    def confirm(self, rows: Sequence[OutboxRow]) -> None:
        # MySQL takes an index hint only in this form of DELETE.
        delete = f"DELETE {TABLE}" if self._dialect == "mysql" else "DELETE"
        # If the table was emptied or made again meanwhile, newer rows may have these numbers.
        newest = max(row.created_at for row in rows)
        with self._writing() as cursor:
            for these in _conditions([row.seq for row in rows]):
                cursor.execute(f"{delete} FROM {self._by_seq} WHERE {these} AND created_at <= {newest:d}")

    @cached_property
    def _codec(self) -> str | None:
        """Set where texts are read as bytes, because the server would refuse a whole page for one of them."""
        if self._dialect != "postgresql":
            return None
        with self._database.connect() as connection:
            return _UNCHECKED.get(connection.exec_driver_sql("SELECT getdatabaseencoding()").scalar_one())

    @contextmanager
    def _writing(self) -> Iterator[Any]:
        """Gives the driver's cursor."""
        with self._database.transaction(settings=_POSTGRESQL_SETTINGS) as connection:
            cursor = connection.connection.cursor()
            if self._dialect == "mysql":
                # Begin again without gap locks, which would hold up the writers' inserts.
                for statement in ("ROLLBACK", "SET TRANSACTION ISOLATION LEVEL READ COMMITTED", "BEGIN"):
                    cursor.execute(statement)
            yield cursor


def _conditions(numbers: Sequence[int]) -> Iterator[str]:
    for start in range(0, len(numbers), _ROWS_PER_STATEMENT):
        yield f"seq IN ({','.join(map(str, numbers[start : start + _ROWS_PER_STATEMENT]))})"
