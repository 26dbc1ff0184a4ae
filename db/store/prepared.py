"""The small statements of every cycle. SQLAlchemy writes each once, and the driver runs it in a third of the time.

Statements are remembered by identity, so give only ones that are kept. Their values are integers, text or None. A
truth value may come as 0 or 1. `numbers` may be a list of any length. A parameter that is left out is None.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, cast

import msgspec
from sqlalchemy import ClauseElement, CompoundSelect, Connection, Dialect, Select, Update, func, select
from sqlalchemy.sql.compiler import SQLCompiler

from db.database import Database

Query = Select[*tuple[Any, ...]] | CompoundSelect[*tuple[Any, ...]]
Values = Mapping[str, Any]

_decode = msgspec.json.Decoder().decode


class _Compiled(NamedTuple):
    sql: str
    # The statement's own constants among them.
    parameters: dict[str, Any]
    # For a driver that takes them by position.
    order: Sequence[str] | None


def read(database: Database, query: Query, values: Values | None = None) -> Sequence[Any]:
    with database.connect() as connection:
        return fetch(connection, query, values)


def fetch(connection: Connection, query: Query, values: Values | None = None) -> Sequence[Any]:
    if connection.dialect.name == "sqlite":
        # As one value: the driver lets go of the GIL for each, and has to wait to get it back.
        [[rows]] = _run(connection, _as_one_value(query), values or {}).fetchall()
        return cast(Sequence[Any], _decode(rows))
    return cast(Sequence[Any], _run(connection, query, values or {}).fetchall())


def execute(connection: Connection, statement: Update, values: Values) -> None:
    _run(connection, statement, values)


def _run(connection: Connection, statement: ClauseElement, values: Values) -> Any:
    numbers = values.get("numbers", ())
    sql, parameters, order = _compiled(statement, connection.dialect, len(numbers))
    parameters = {**parameters, **values, **{f"numbers_{at}": one for at, one in enumerate(numbers, 1)}}
    cursor = connection.connection.cursor()
    cursor.execute(sql, parameters if order is None else [parameters[name] for name in order])
    return cursor


@lru_cache(1024)
def _compiled(statement: ClauseElement, dialect: Dialect, count: int) -> _Compiled:
    compiler = cast(SQLCompiler, statement.compile(dialect=dialect))
    unset = {name: [0] * count if one.expanding else None for name, one in compiler.binds.items() if one.required}
    expanded = compiler.construct_expanded_state(unset)
    return _Compiled(expanded.statement, dict(expanded.parameters), expanded.positiontup)


@lru_cache(256)
def _as_one_value(query: Query) -> Select[str]:
    return select(func.json_group_array(func.json_array(*query.subquery().c)))
