"""A type's settings, checked against what the source has."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any

from db.settings import Rows, TypeSettings
from db.source.session import Column, Session, Table
from schemas.objects import Kind, Shape


class Mismatch(Exception):
    """The settings do not fit the source. The text is one line, with the remedy."""


@dataclass(frozen=True)
class Relation:
    """A table or query, as far as we read it."""

    sql: str
    key: tuple[Column, ...]
    # In document order. The key is among them.
    fields: tuple[Column, ...]


@dataclass(frozen=True)
class Child:
    name: str
    relation: Relation
    on: tuple[Column, ...]


@dataclass(frozen=True)
class Layout:
    relation: Relation
    version: Column | None
    children: tuple[Child, ...]
    loose_key: bool


def read_layout(session: Session, settings: TypeSettings) -> Layout:
    versions = [settings.version] if settings.version else []
    if set(versions) & set(settings.exclude):
        raise Mismatch(f"`version` needs column {settings.version}, which is excluded. Take it out of `exclude`.")
    relation, columns = _read_relation(session, settings, "version", versions)
    for column in relation.key:
        if column.kind in (Kind.FLOAT, Kind.JSON) or not column.identifies:
            raise Mismatch(
                f"key column {column.name} holds {column.type or column.kind} values, "
                "which make no exact ids. Set `key` to other columns."
            )
    key = [replace(c, loose=c.loose or _folds_text(session, relation, c)) for c in relation.key]
    relation = replace(relation, key=tuple(key))
    version = columns[settings.version] if settings.version else None
    if version and version.kind not in (Kind.INTEGER, Kind.ANY):
        raise Mismatch(
            f"version column {version.name} holds {version.kind} values. "
            "Name an integer column that rises with every commit, or leave `version` out."
        )
    kept = [column.name for column in relation.fields]
    for index in settings.indexes:
        _require(index, kept, "indexes", "the document")
    children = tuple(_read_child(session, name, settings, relation) for name in settings.children)
    return Layout(relation, version, children, any(column.loose for column in key))


def shape_of(type_name: str, settings: TypeSettings, layout: Layout) -> Shape:
    # A store's integers stop at 63 bits, so its views need a decimal for wider ones.
    fields = {c.name: Kind.DECIMAL if c.bounds.stop > 2**63 else c.kind for c in layout.relation.fields}
    children = {child.name: tuple(column.name for column in child.relation.fields) for child in layout.children}
    # Stores keep this digest, and refill when it changes. Add to it only what changes a document.
    facts = [
        _facts(settings, layout.relation),
        settings.version,
        [[c.name, [on.name for on in c.on], _facts(settings.children[c.name], c.relation)] for c in layout.children],
    ]
    return Shape(
        type=type_name,
        key=tuple(column.name for column in layout.relation.key),
        fields=fields | dict.fromkeys(children, Kind.JSON),
        children=children,
        loose_key=layout.loose_key,
        fingerprint=digest(facts),
    )


def digest(facts: Any) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]


def _facts(settings: Rows, relation: Relation) -> list[Any]:
    return [
        [settings.schema_name, settings.table, settings.query and _trimmed(settings.query)],
        [column.name for column in relation.key],
        [[column.name, column.kind.value, column.type, column.scale] for column in relation.fields],
    ]


def _trimmed(query: str) -> str:
    return query.strip().rstrip("; \t\r\n")


def _read_relation(
    session: Session, settings: Rows, setting: str, needed: Sequence[str]
) -> tuple[Relation, dict[str, Column]]:
    """`needed` are the columns that `setting` names, which need not be in the document."""
    sql, table = _find(session, settings)
    where = f"table {settings.table}" if settings.table else "the query"
    key = settings.key or table.key
    if not key:
        raise Mismatch(f"{where} has no primary key. Set `key` to the columns that identify a row.")
    if len(set(key)) < len(key):
        raise Mismatch("`key` names a column twice. Name each once.")
    _require(key, table.columns, "key", where)
    _require(needed, table.columns, setting, where)
    _require(settings.columns or (), table.columns, "columns", where)
    unlisted = [name for name in settings.exclude if name not in table.columns]
    # A hidden column cannot be told from a typo, so one that resembles a column we would read is refused.
    read = [name for name in table.columns if name not in settings.exclude]
    suspects = [name for name in unlisted if _hint(name, read, 0.75) or not session.hides(sql, name)]
    _require(suspects, table.columns, "exclude", where)
    wanted = set(table.columns if settings.columns is None else settings.columns) - set(settings.exclude)
    kept = [name for name in table.columns if name in wanted or name in key]
    columns = {column.name: column for column in session.describe(sql, list(dict.fromkeys([*kept, *needed])))}
    return Relation(sql, tuple(columns[name] for name in key), tuple(columns[name] for name in kept)), columns


def _find(session: Session, settings: Rows) -> tuple[str, Table]:
    if settings.table is None:
        # The line break ends a comment on the query's last line.
        sql = f"({_trimmed(settings.query or '')}\n)"
        names = session.query_columns(sql)
        for name, count in Counter(names).items():
            if count > 1:
                raise Mismatch(f"the query has {count} columns named {name}. Rename them with AS.")
        return sql, Table(tuple(names), ())
    table = session.table(settings.schema_name, settings.table)
    if table is None:
        hint = _hint(settings.table, session.table_names(settings.schema_name, views=True))
        name = ".".join(filter(None, [settings.schema_name, settings.table]))
        raise Mismatch(
            f"the source has no table {name} that this user can see.{hint} "
            "Correct `table` or `schema`, or grant SELECT on it."
        )
    return session.quote(settings.schema_name or None, settings.table), table


def _read_child(session: Session, name: str, settings: TypeSettings, parent: Relation) -> Child:
    child = settings.children[name]
    try:
        if any(column.name == name for column in parent.fields):
            raise Mismatch("the document has a column of that name. Rename the children, or exclude the column.")
        if len(child.on) != len(parent.key):
            key = ", ".join(column.name for column in parent.key)
            raise Mismatch(f"`on` does not match the parent's key ({key}). Name one column for each of those.")
        relation, columns = _read_relation(session, child, "on", child.on)
    except Mismatch as mismatch:
        raise Mismatch(f"children.{name}: {mismatch}") from None
    return Child(name, relation, tuple(columns[name] for name in child.on))


def _require(names: Iterable[str], known: Sequence[str], setting: str, where: str) -> None:
    for name in names:
        if name not in known:
            raise Mismatch(
                f"`{setting}` names column {name}, which {where} does not have.{_hint(name, known)} "
                f"Correct `{setting}`, or bring the column back."
            )


def _hint(name: str, known: Sequence[str], likeness: float = 0.6) -> str:
    folded = {other.lower(): other for other in known}
    close = get_close_matches(name.lower(), folded, n=1, cutoff=likeness)
    return f" Did you mean {folded[close[0]]}?" if close else ""


def _folds_text(session: Session, relation: Relation, column: Column) -> bool:
    """UNION drops duplicates by the collation of the column that it starts with."""
    if not column.collated:
        return False
    start = f"SELECT {session.ref(column.name)} FROM {relation.sql} t WHERE 1 = 0"
    return len(session.fetch(f"{start} UNION SELECT 'a' UNION SELECT 'A' UNION SELECT 'a '")) < 3
