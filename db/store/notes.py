"""Small facts that outlive a worker, each as JSON under a kind and a name. A reader ignores fields it does not know."""

from collections.abc import Mapping
from typing import TypeVar

import msgspec
from sqlalchemy import Connection, delete, insert, select

from db.database import Database
from db.store.fences import lock_partitions
from db.store.tables import notes

T = TypeVar("T")


def read_notes(connection: Connection, kind: str, value_type: type[T]) -> dict[str, T]:
    rows = connection.execute(select(notes.c.name, notes.c.value).where(notes.c.kind == kind))
    return {name: msgspec.json.decode(value, type=value_type) for name, value in rows}


def write_notes(connection: Connection, kind: str, values: Mapping[str, object]) -> None:
    """A value of None removes its note. Lock partition 0 first, so that two writers cannot insert one name."""
    connection.execute(delete(notes).where(notes.c.kind == kind, notes.c.name.in_(values)))
    kept = {name: msgspec.json.encode(value).decode() for name, value in values.items() if value is not None}
    if kept:
        connection.execute(insert(notes), [{"kind": kind, "name": name, "value": text} for name, text in kept.items()])


class Notes:
    def __init__(self, database: Database) -> None:
        self._database = database

    def read(self, kind: str, value_type: type[T]) -> dict[str, T]:
        with self._database.connect() as connection:
            return read_notes(connection, kind, value_type)

    def write(self, kind: str, values: Mapping[str, object]) -> None:
        with self._database.transaction() as connection:
            lock_partitions(connection, [0])
            write_notes(connection, kind, values)
