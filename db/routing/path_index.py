"""All paths from rows to objects, by table, as the source's catalogue last showed them."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from threading import Lock

from db.capture.followed import Followed, FollowedTable, TableFollower
from db.routing.cascades import CascadeFinder
from db.routing.paths import RowPath, dependency_paths, embed_paths, further_tables, object_path
from db.settings import TypeSettings
from db.source import Source
from schemas.errors import BadData, Conflict, Outage, TypeOutage
from schemas.tables import NamedTable

_OLD_SECONDS = 15.0
# While a type cannot be read, each change to its tables costs a comparison.
_OLD_IF_INCOMPLETE_SECONDS = 2.0
# Reading the catalogue may take only this share of the time.
_READING_SHARE = 0.05


@dataclass
class _Index:
    # By the table's name in lower case. The paths from the types' own tables are not here.
    by_table: dict[str, list[RowPath]]
    # The schema of each table that the settings give none, in lower case.
    default_schemas: dict[str, str] = field(default_factory=dict)
    is_complete: bool = True
    is_provisional: bool = False


class PathIndex:
    """Thread-safe. Its calls block. The paths of a type that cannot be read are all comparisons."""

    def __init__(self, source: Source, types: Mapping[str, TypeSettings]) -> None:
        self.source = source
        self._types = types
        self._follower = TableFollower(source.database)
        self._own_tables: dict[str, list[str]] = defaultdict(list)
        for name, settings in types.items():
            self._own_tables[(settings.table or "").lower()].append(name)
        self._index: _Index | None = None
        self._reading = Lock()
        self._read_at = self._took = 0.0
        self._is_in_use = self._has_failed = False
        # Why the catalogue has never been read.
        self.outage: Outage | None = None

    def may_lead_on(self, type_name: str) -> bool:
        """Whether anything may embed or read the type's table. Never blocks."""
        self._is_in_use, settings = True, self._types.get(type_name)
        return (
            self._index is None
            or self._index.is_provisional
            or self._is_outdated()
            or settings is None
            or (settings.table or "").lower() in self._index.by_table
        )

    def of_table(self, schema: str | None, table: str, with_objects: bool = True) -> list[RowPath]:
        index, name = self._current(), table.lower()
        paths = list(index.by_table.get(name, ()))
        for type_name in self._own_tables.get(name, ()) if with_objects else ():
            paths += self.own_path(type_name)
        default = index.default_schemas.get(name)

        def is_meant(path: RowPath) -> bool:
            schemas = {(path.table[0] or default or "").lower(), (schema or default or "").lower()} - {""}
            # With no schema named, the only table of that name is meant.
            return len(schemas) <= 1

        return list(filter(is_meant, paths)) or ([] if schema else paths)

    def own_path(self, type_name: str) -> list[RowPath]:
        settings = self._types[type_name]
        try:
            return list(object_path(type_name, self.source.tree(type_name)))
        except Outage as outage:
            table, is_down = (settings.schema_name, settings.table or ""), not isinstance(outage, TypeOutage)
            return [RowPath(type_name, type_name, table, "compare", is_provisional=is_down)]

    def find(self, table: str, label: str) -> RowPath | None:
        return next((path for path in self._current().by_table.get(table.lower(), ()) if path.label == label), None)

    def resolved_tables(self) -> dict[NamedTable, frozenset[str]]:
        """Those whose log events the resolver needs, with their columns. The decoder follows `children` itself."""
        columns: dict[NamedTable, set[str]] = defaultdict(set)
        for paths in self._current().by_table.values():
            for path in paths:
                if not path.is_child and not (path.kind == "cascade" and self.source.database.dialect == "postgresql"):
                    columns[path.table].update(path.columns, path.key)
        return {table: frozenset(names) for table, names in columns.items()}

    def table_names(self) -> list[str]:
        named = [path.table[1] for paths in self._current().by_table.values() for path in paths]
        return sorted({*named, *(one.table for one in self._types.values() if one.table)})

    def require_catalogue(self) -> None:
        """Raises Outage while the paths are known only from the settings."""
        self._current()
        if self.outage is not None:
            self.refresh(_OLD_IF_INCOMPLETE_SECONDS / 2)
        if self.outage is not None:
            raise self.outage.with_traceback(None)

    def is_provisional(self) -> bool:
        """Whether the paths are known only from the settings. Once false, it stays so."""
        return self._current().is_provisional

    def only_in_catalogue(self, schema: str | None, table: str) -> list[RowPath]:
        """The table's paths that no setting names: to a view or a query that reads it, and along cascades."""
        return [
            path
            for path in self.of_table(schema, table, with_objects=False)
            if path.kind == "cascade"
            or (path.kind == "compare" and path.table not in further_tables(self._types[path.type]))
        ]

    def is_due(self) -> bool:
        """Only while it is used, so that an idle worker asks nothing."""
        if self._index is None or not self._is_in_use:
            return False
        old = _OLD_SECONDS if self._index.is_complete else _OLD_IF_INCOMPLETE_SECONDS
        return time.monotonic() > self._read_at + max(old, self._took / _READING_SHARE)

    def refresh(self, unless_newer_than: float = 0) -> None:
        """The seconds are the age up to which the last reading will do."""
        with self._reading:
            if self._index is not None and time.monotonic() < self._read_at + unless_newer_than:
                return
            began, self._is_in_use = time.monotonic(), False
            try:
                self._index, self.outage, self._has_failed = self._read(), None, False
            except (Outage, BadData, Conflict) as error:
                self._has_failed = True
                if self._index is None or self.outage is not None:
                    self._index, self.outage = self._by_settings(), Outage("source", str(error))
            self._read_at = time.monotonic()
            self._took = 0 if self._has_failed else self._read_at - began

    def _is_outdated(self) -> bool:
        """After an idle time. Nobody waits for a reading that is under way, or for a source that failed the last."""
        outdated_at = self._read_at + 2 * max(_OLD_SECONDS, self._took / _READING_SHARE)
        return time.monotonic() > outdated_at and not (self._has_failed or self._reading.locked())

    def _current(self) -> _Index:
        self._is_in_use = True
        if self._index is None or self._is_outdated():
            self.refresh(_OLD_SECONDS)
        assert self._index is not None
        return self._index

    def _read(self) -> _Index:
        followed, index = self._follower.read(self._types), _Index(defaultdict(list))
        of_type: dict[str, list[FollowedTable]] = defaultdict(list)
        for one in followed.tables:
            of_type[one.type].append(one)
            if one.reference[0] is None:
                index.default_schemas[one.table.name.lower()] = one.table.schema.lower()
        with self.source.database.connect() as connection:
            cascades = CascadeFinder(connection)
            for name, settings in self._types.items():
                if not (
                    settings.embeds or settings.followed_dependencies or any(one.is_found for one in of_type[name])
                ):
                    continue
                try:
                    paths = list(self._paths(name, of_type[name], cascades))
                except (TypeOutage, BadData):
                    paths, index.is_complete = _compared(name, settings, followed), False
                for path in paths:
                    index.by_table[path.table[1].lower()].append(path)
        return index

    def _paths(self, name: str, followed: list[FollowedTable], cascades: CascadeFinder) -> Iterator[RowPath]:
        settings, root = self._types[name], self.source.tree(name, refresh=self._index is not None)
        with self.source.session(name) as session:
            embeds = list(embed_paths(session, name, root))
            dependencies = list(dependency_paths(session, name, settings, root, followed))
        yield from (*embeds, *dependencies)
        if settings.embed or settings.followed_dependencies:
            yield from cascades.paths(name, root, [path.table for path in dependencies])

    def _by_settings(self) -> _Index:
        index = _Index(defaultdict(list), is_complete=False, is_provisional=True)
        for name, settings in self._types.items():
            for path in _compared(name, settings, Followed()):
                index.by_table[path.table[1].lower()].append(replace(path, is_provisional=True))
        return index


def _compared(name: str, settings: TypeSettings, followed: Followed) -> list[RowPath]:
    found = {one.reference for one in followed.tables if one.type == name and one.is_found}
    children = {(one.schema_name or None, one.table) for one in settings.children.values()}
    only_children = not (settings.embed or settings.followed_dependencies)
    return [
        RowPath(name, f"{name} reads {table[1]}", table, "compare", is_child=only_children and table in children)
        for table in further_tables(settings) | found
    ]
