"""Writing many objects at once, in the way that is fastest in each database."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import cache
from itertools import repeat
from typing import Any, TypeVar

import msgspec
from sqlalchemy import ColumnElement, Connection, Table, Text, any_, bindparam
from sqlalchemy.dialects.postgresql import ARRAY

from schemas.objects import LoadResult

T = TypeVar("T")

# Well under every database's limit on bind parameters.
_CHUNK = 5000


def chunks(items: Sequence[T], size: int = _CHUNK) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def among(connection: Connection, table: Table, type_name: str, ids: Sequence[str]) -> Iterator[ColumnElement[bool]]:
    """Conditions that between them match these objects, each small enough for one statement."""
    for some in chunks(ids):
        of_type = table.c.type == type_name
        if connection.dialect.name == "postgresql":
            yield of_type & (table.c.id == any_(bindparam(None, list(some), ARRAY(Text))))
        else:
            yield of_type & table.c.id.in_(some)


def id_condition(connection: Connection, type_name: str, ids: Sequence[str]) -> tuple[str, tuple[Any, ...]]:
    """Like `among`, as the driver's own SQL and parameters. The ids are one parameter, which costs far less."""
    if connection.dialect.name == "mysql":
        return "type = %s AND id IN %s", (type_name, tuple(ids))
    if connection.dialect.name == "sqlite":
        return "type = ? AND id IN (SELECT value FROM json_each(?))", (type_name, _json(ids).decode())
    return "type = %s AND id = ANY(ARRAY(SELECT json_array_elements_text(%s::json)))", (type_name, _json(ids).decode())


def upsert_objects(connection: Connection, loaded: LoadResult) -> Sequence[str]:
    """Returns the ids of those that were new or different."""
    if not loaded.ids:
        return []
    upsert = {"postgresql": _upsert_postgresql, "mysql": _upsert_mysql, "sqlite": _upsert_sqlite}
    return upsert[connection.dialect.name](connection, loaded, datetime.now(UTC))


def delete_objects(connection: Connection, type_name: str, ids: Sequence[str]) -> list[str]:
    """Returns the ids of those that were there."""
    deleted: list[str] = []
    for some in chunks(ids):
        condition, values = id_condition(connection, type_name, some)
        statement = f"DELETE FROM restock_objects WHERE {condition}"
        if connection.dialect.name == "postgresql":
            deleted += connection.exec_driver_sql(f"{statement} RETURNING id", values).scalars()
        elif present := _ids_where(connection, condition, values):
            connection.exec_driver_sql(statement, values)
            deleted += present
    return deleted


def _ids_where(connection: Connection, condition: str, values: tuple[Any, ...]) -> list[str]:
    rows = f"FROM restock_objects WHERE {condition}"
    if connection.dialect.name == "sqlite":
        # As one row, and so not with RETURNING: the driver lets go of the GIL for each.
        return _ids(connection.exec_driver_sql(f"SELECT json_group_array(id) {rows}", values).scalar_one())
    return list(connection.exec_driver_sql(f"SELECT id {rows}", values).scalars())


def _written_at(connection: Connection, loaded: LoadResult, now: datetime) -> list[str]:
    """For an upsert that has left some objects as they were, and cannot say which."""
    equal: set[str] = set()
    for some in chunks(loaded.ids):
        condition, values = id_condition(connection, loaded.shape.type, some)
        mark = "?" if connection.dialect.name == "sqlite" else "%s"
        equal.update(_ids_where(connection, f"{condition} AND applied_at <> {mark}", (*values, _naive(now))))
    return [object_id for object_id in loaded.ids if object_id not in equal]


_INSERT = "INSERT INTO restock_objects (type, id, version, document, applied_at)"
# An equal object is not written: a change that waits for its commit is loaded hundreds of times.
_ON_CONFLICT = (
    "ON CONFLICT (type, id) DO UPDATE SET"
    " version = excluded.version, document = excluded.document, applied_at = excluded.applied_at"
    " WHERE restock_objects.version {0} excluded.version OR restock_objects.document <> excluded.document"
)
# jsonb takes 1.0 for 1.00, and a reader does not.
_ON_CONFLICT_POSTGRESQL = (
    _ON_CONFLICT.format("IS DISTINCT FROM") + " OR restock_objects.document::text <> excluded.document::text"
)
_SQLITE_ROWS = (4, 16, 64, 256, 1024, 2500, 5000)
_json = msgspec.json.Encoder().encode
_ids = msgspec.json.Decoder(list[str]).decode


def _upsert_postgresql(connection: Connection, loaded: LoadResult, now: datetime) -> Sequence[str]:
    # Three JSON arrays: the driver has no value to adapt, and the server parses each document once.
    # Not COPY: no time-out ends one that waits for its client, so a frozen worker would keep its locks.
    written = connection.exec_driver_sql(
        f"WITH written AS ({_INSERT} SELECT %s, id, version::bigint, document, %s FROM ROWS FROM ("
        "jsonb_array_elements_text(%s::jsonb), jsonb_array_elements_text(%s::jsonb), jsonb_array_elements(%s::jsonb)"
        f") AS loaded (id, version, document) {_ON_CONFLICT_POSTGRESQL} RETURNING id)"
        f" SELECT CASE WHEN (SELECT count(*) FROM written) < {len(loaded.ids)}"
        " THEN (SELECT coalesce(json_agg(id), '[]')::text FROM written) END",
        (
            loaded.shape.type,
            now,
            _json(loaded.ids).decode(),
            _json(loaded.versions).decode(),
            f"[{','.join(loaded.documents)}]",
        ),
    ).scalar()
    return loaded.ids if written is None else _ids(written)


def _upsert_mysql(connection: Connection, loaded: LoadResult, now: datetime) -> Sequence[str]:
    # PyMySQL folds these rows into statements of about a megabyte.
    result = connection.exec_driver_sql(
        f"{_INSERT} VALUES (%s, %s, %s, %s, %s) ON DUPLICATE KEY UPDATE"
        " applied_at = IF(version <=> VALUES(version) AND document = VALUES(document), applied_at, VALUES(applied_at)),"
        " version = VALUES(version), document = VALUES(document)",
        list(zip(repeat(loaded.shape.type), loaded.ids, loaded.versions, loaded.documents, repeat(_naive(now)))),
    )
    # A row that is changed counts twice. One that is new and one that is equal both count once.
    return loaded.ids if result.rowcount == 2 * len(loaded.ids) else _written_at(connection, loaded, now)


def _upsert_sqlite(connection: Connection, loaded: LoadResult, now: datetime) -> Sequence[str]:
    # After each statement we wait for the GIL while holding the write lock, so one statement takes all rows.
    # It is padded to one of a few sizes, which stay compiled.
    written = 0
    for start in range(0, len(loaded.ids), _SQLITE_ROWS[-1]):
        part = slice(start, start + _SQLITE_ROWS[-1])
        ids = loaded.ids[part]
        rows, end = next(size for size in _SQLITE_ROWS if size >= len(ids)), 2 + 3 * len(ids)
        values: list[Any] = [loaded.shape.type, _naive(now)] + [0] * (3 * rows)
        values[2:end:3], values[3:end:3], values[4:end:3] = ids, loaded.versions[part], loaded.documents[part]
        cursor = connection.connection.cursor()
        cursor.execute(_sqlite_statement(rows), values)
        written += cursor.rowcount
    return _written_at(connection, loaded, now) if 0 < written < len(loaded.ids) else loaded.ids[:written]


@cache
def _sqlite_statement(rows: int) -> str:
    values = ",".join(repeat("(?,?,?)", rows))
    select = f"SELECT ?, column1, column2, column3, ? FROM (VALUES {values}) WHERE column1 <> 0"
    return f"{_INSERT} {select} {_ON_CONFLICT.format('IS NOT')}"


def _naive(now: datetime) -> str:
    return now.strftime("%Y-%m-%d %H:%M:%S.%f")
