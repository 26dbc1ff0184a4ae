"""Ends a store transaction that PostgreSQL's own time-outs never would.

If a worker freezes or loses its link while it sends a large statement, the session is neither idle nor running. It
keeps its partitions' locks for as long as the connection stays open.
"""

import psycopg

from db.drivers import PostgresqlConnection

# Only a writer locks rows of this table: pg_dump, which also waits for its client, does not.
_END = """
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE usename = session_user AND datname = current_database()
  AND state = 'active' AND wait_event IN ('ClientRead', 'ClientWrite')
  AND query_start < now() - interval '{timeout_ms} milliseconds'
  AND pid IN (SELECT pid FROM pg_locks WHERE relation = to_regclass('restock_partitions') AND mode = 'RowShareLock')
"""


def end_stalled_writers(connection: PostgresqlConnection, error: BaseException, timeout_ms: int) -> None:
    """Acts only after a time-out. No worker still waits for a statement older than `timeout_ms`."""
    if isinstance(getattr(error, "orig", error), psycopg.errors.QueryCanceled | psycopg.errors.LockNotAvailable):
        connection.command(_END.format(timeout_ms=timeout_ms))
