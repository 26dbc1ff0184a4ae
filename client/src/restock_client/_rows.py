"""The values that a row had before a flush and has after it, as the database stores them."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from sqlalchemy import (
    ColumnElement,
    Connection,
    Date,
    DateTime,
    Dialect,
    Enum,
    Time,
    TypeDecorator,
    Uuid,
    select,
)
from sqlalchemy.orm import InstanceState

Row: TypeAlias = dict[ColumnElement[Any], Any]


def row_before(state: InstanceState[Any], columns: Iterable[ColumnElement[Any]], connection: Connection) -> Row:
    """Call it before the row is written: a value that had expired when it was replaced must be read."""
    identity = state.identity or ()
    row = dict(zip(state.mapper.primary_key, identity, strict=True))
    unknown = []
    for column in columns:
        if column not in row:
            history = state.attrs[attribute_name(state, column)].history
            if known := history.deleted or history.unchanged:
                row[column] = known[0]
            else:
                unknown.append(column)
    return row | _read(state, identity, unknown, connection)


def row_after(
    state: InstanceState[Any], columns: Iterable[ColumnElement[Any]], connection: Connection, kept: Row
) -> Row:
    """Call it after the row is written. `kept` has values that the flush is known not to have changed."""
    row = dict(kept)
    for column in (*state.mapper.primary_key, *columns):
        if (name := attribute_name(state, column)) in state.dict:
            row[column] = state.dict[name]
    for column, value in zip(state.mapper.primary_key, state.identity or (), strict=False):
        row.setdefault(column, value)
    identity = [row[column] for column in state.mapper.primary_key]
    return row | _read(state, identity, [column for column in columns if column not in row], connection)


def attribute_name(state: InstanceState[Any], column: ColumnElement[Any]) -> str:
    return state.mapper.get_property_by_column(column).key


def stored_value(column: ColumnElement[Any], value: Any, dialect: Dialect) -> Any:
    """Restock knows the table and not the model: it sees an enum's label, and a UUID in CHAR(32) as text."""
    type_ = column.type.dialect_impl(dialect)
    while isinstance(type_, TypeDecorator):
        if type(type_).process_bind_param is not TypeDecorator.process_bind_param:
            value = type_.process_bind_param(value, dialect)
        type_ = type_.impl_instance
    time_as_text = dialect.name == "sqlite" and isinstance(type_, Date | DateTime | Time)
    if (time_as_text or isinstance(type_, Enum | Uuid)) and (process := type_.bind_processor(dialect)):
        return process(value)
    return value


def _read(
    state: InstanceState[Any],
    identity: Sequence[Any],
    columns: list[ColumnElement[Any]],
    connection: Connection,
) -> Row:
    if not columns:
        return {}
    mapper = state.mapper
    is_this_row = (column == value for column, value in zip(mapper.primary_key, identity, strict=True))
    values = connection.execute(select(*columns).select_from(mapper.persist_selectable).where(*is_this_row))
    return dict(zip(columns, values.first() or [None] * len(columns), strict=True))
