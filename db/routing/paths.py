"""Each way in which a row of some table leads to the objects of one type."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from db.capture.followed import FollowedTable
from db.capture.places import key_columns
from db.settings import DependencySettings, LinkSettings, Rows, TypeSettings
from db.source.session import Column, Session, Table
from db.source.tree import Node
from db.source.via import via_parameters
from schemas.tables import NamedTable

PathKind = Literal["object", "key", "join", "via", "compare", "cascade"]
"""The row is the object, holds its key, is joined to it, or leads to it by a SELECT. Or else the type is compared:
after any change, or after one that a foreign key passes on to other rows.
"""


@dataclass(frozen=True, eq=False)
class RowPath:
    type: str
    # No other path of the type has it.
    label: str
    table: NamedTable
    kind: PathKind
    # The row's columns that lead to the objects, and for each the column that its value is compared with.
    columns: tuple[str, ...] = ()
    targets: tuple[Column, ...] = ()
    # The row's own key, and all its columns that a statement may look at.
    key: tuple[str, ...] = ()
    described: tuple[Column, ...] = ()
    # From the type's own table down to this one, or for a dependency only the first.
    branch: tuple[Node, ...] = ()
    via: str | None = None
    # An update of only these, in lower case, changes no document. A column that is newer than this is not among them.
    unused: frozenset[str] = frozenset()
    primary_key: tuple[str, ...] = ()
    is_embed: bool = False
    is_child: bool = False
    # The source was down, so only the settings speak of it. It stands for paths that are yet to be read.
    is_provisional: bool = False


def object_path(type_name: str, root: Node) -> Iterator[RowPath]:
    if root.table is not None:
        key, table = _names(root.key), (root.schema or None, root.table)
        yield RowPath(type_name, root.label, table, "object", key, root.key, key, _described(root), (root,))


def embed_paths(session: Session, type_name: str, root: Node) -> Iterator[RowPath]:
    for branch in root.branches():
        node = branch[-1]
        if node is root or node.table is None:
            continue
        by_outer = {join.outer.name: join for join in node.on}
        direct = len(branch) == 2 and key_columns(root, node) is not None
        joins = [by_outer[column.name] for column in root.key] if direct else node.on
        table = node.schema or None, node.table
        found = session.table(*table) or Table((), ())
        kind: PathKind = "key" if direct else "compare" if any(join.is_loose for join in joins) else "join"
        yield RowPath(
            *(type_name, node.label, table, kind),
            columns=tuple(join.own.name for join in joins),
            targets=tuple(join.outer for join in joins),
            key=_names(node.key) or found.key,
            described=_described(node),
            branch=branch,
            unused=_unused(found, node.used_columns),
            primary_key=found.key,
            is_embed=True,
            is_child=node.is_child,
        )


def dependency_paths(
    session: Session, type_name: str, settings: TypeSettings, root: Node, followed: Iterable[FollowedTable]
) -> Iterator[RowPath]:
    """The tables in `depends_on`, and those that were found in a query, a view or a `where`."""
    watched = {}
    for one in followed:
        used = None if one.watched is None else [column.name for column in one.watched]
        watched[one.reference] = used
        if one.is_found:
            place = type_name, f"{type_name} reads {'.'.join(one.table)}", one.reference
            yield _compared_path(place, session.table(*one.reference), used)
    for at, listed in enumerate(settings.followed_dependencies):
        table = listed.schema_name or None, listed.table
        place = type_name, f"{type_name}.depends_on.{at}.{listed.table}", table
        yield _listed_path(session, place, listed, root, watched.get(table))


def further_tables(settings: TypeSettings) -> set[NamedTable]:
    """Those that the settings name for a type, beside its own. That is among them only if it is embedded too."""
    embeds = [rows for label, rows in settings.all_rows() if label]
    named: list[Rows | LinkSettings | DependencySettings] = [
        *embeds,
        *settings.links(),
        *settings.followed_dependencies,
    ]
    return {(one.schema_name or None, one.table) for one in named if one.table}


def _compared_path(place: tuple[str, str, NamedTable], table: Table | None, used: list[str] | None) -> RowPath:
    """It has the key so that a row which is announced early can be waited for."""
    key = table.key if table else ()
    return RowPath(*place, "compare", key=key, unused=_unused(table, used), primary_key=key)


def _listed_path(
    session: Session, place: tuple[str, str, NamedTable], listed: DependencySettings, root: Node, used: list[str] | None
) -> RowPath:
    """One that does not fit the source is compared. `restock check` says what is wrong with it."""
    table, names = session.table(*place[2]), tuple(listed.key or via_parameters(listed.via or ""))
    if table is None or not set(names) <= set(table.columns) or not (listed.via or len(names) == len(root.key)):
        return _compared_path(place, table, used)
    wanted = list(dict.fromkeys([*names, *table.key]))
    described = {one.name: one for one in session.describe(session.quote(*place[2]), wanted)} if wanted else {}
    return RowPath(
        *(*place, "via" if listed.via else "key", names),
        targets=tuple(described[name] for name in names) if listed.via else root.key,
        key=table.key,
        described=tuple(described.values()),
        branch=(root,),
        via=listed.via,
        unused=_unused(table, used) - {name.lower() for name in wanted},
        primary_key=table.key,
    )


def _unused(table: Table | None, used: Iterable[str] | None) -> frozenset[str]:
    if table is None or used is None:
        return frozenset()
    return frozenset(map(str.lower, table.columns)) - frozenset(map(str.lower, used))


def _described(node: Node) -> tuple[Column, ...]:
    return tuple({column.name: column for column in (*node.key, *(join.own for join in node.on))}.values())


def _names(columns: Iterable[Column]) -> tuple[str, ...]:
    return tuple(column.name for column in columns)
