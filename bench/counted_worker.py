"""`restock`, with a line in a file for each statement that it sends: `python -m bench.counted_worker FILE run`.

It counts in the drivers, so nothing is left out. The line names the periodic task, or is FRAMING for a statement that
begins or ends a transaction or makes its settings. FILE.cpu gets the CPU seconds of each run of a task.
"""

import os
import re
import sqlite3
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import psycopg

from agents import lifecycle
from agents.parts import Parts
from agents.periodic import periodic_tasks
from agents.runtime.health import _activity
from agents.runtime.scheduler import PeriodicTask
from db.drivers import PostgresqlConnection
from pipeline.cli import main

FRAMING = "BEGIN, settings and COMMIT"
_IS_FRAMING = re.compile(r"BEGIN|COMMIT|ROLLBACK|SET |SELECT pg_catalog\.set_config|PRAGMA busy_timeout").match


def count_statements(file: int) -> None:
    def note(statements: Iterable[str]) -> None:
        lines = (FRAMING if _IS_FRAMING(sql) else _activity.get() or "other" for sql in statements)
        os.write(file, "".join(f"{line}\n" for line in lines).encode())

    def counting(method: Callable[..., Any], split: Callable[[str], list[str]]) -> Callable[..., Any]:
        def counted(self: object, sql: Any, *arguments: Any, **options: Any) -> Any:
            note(split(str(sql)))
            return method(self, sql, *arguments, **options)

        return counted

    def framing(method: Callable[[Any], None]) -> Callable[[Any], None]:
        return lambda self: note(["COMMIT"]) or method(self)

    def connect_sqlite(*arguments: Any, **options: Any) -> sqlite3.Connection:
        connection = sqlite3.connect(*arguments, **options)
        # What a statement runs within itself comes as a comment.
        connection.set_trace_callback(lambda sql: None if sql.startswith("--") else note([sql]))
        return connection

    sqlite3.dbapi2.connect = connect_sqlite
    PostgresqlConnection.command = counting(PostgresqlConnection.command, lambda sql: sql.split("; "))
    PostgresqlConnection.end_read = framing(PostgresqlConnection.end_read)
    psycopg.Cursor.execute = counting(psycopg.Cursor.execute, lambda sql: [sql])
    psycopg.Cursor.executemany = counting(psycopg.Cursor.executemany, lambda sql: [sql])


def time_tasks(file: int) -> None:
    def timed(name: str, work: Callable[[], object]) -> None:
        began = time.thread_time()
        try:
            work()
        finally:
            os.write(file, f"{time.thread_time() - began:.6f} {name}\n".encode())

    def timed_tasks(parts: Parts) -> list[PeriodicTask]:
        tasks = periodic_tasks(parts)
        return [one if one.on_loop else replace(one, work=partial(timed, one.name, one.work)) for one in tasks]

    lifecycle.periodic_tasks = timed_tasks


if __name__ == "__main__":
    path, appending = sys.argv.pop(1), os.O_WRONLY | os.O_CREAT | os.O_APPEND
    count_statements(os.open(path, appending))
    time_tasks(os.open(f"{path}.cpu", appending))
    main()
