"""The statements that read one type, for as long as its layout stays the same."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, compress
from operator import itemgetter
from typing import Any

from db.source import keys
from db.source.documents import Records, encode
from db.source.embeds import Embeds
from db.source.layout import Layout
from db.source.session import Columns, Row, SelectList, Session, transposed
from schemas.errors import BadData
from schemas.objects import Kind, LoadResult, Shape

# SQLite allows 500 terms in a compound SELECT.
_PAIRS_PER_STATEMENT = 100
_MAX_VERSION = 2**63 - 1
_PLAIN_KINDS = {Kind.INTEGER, Kind.BOOLEAN, Kind.TEXT, Kind.UUID, Kind.DATE, Kind.TIME, Kind.TIMESTAMP}


class Reader:
    """Immutable, and so shared between threads. Its methods raise the driver's errors, BadData and TooLarge."""

    def __init__(self, session: Session, layout: Layout, shape: Shape) -> None:
        self.layout = layout
        self.shape = shape
        self.key = layout.root.key
        # A load of several statements needs them to agree.
        self.needs_snapshot = layout.loose_key or bool(layout.root.embeds)
        self._from = f"FROM {layout.root.filtered_sql} t"
        self._records = Records(layout.root.fields, list(shape.children))

        key = [session.selected(column) for column in self.key]
        position = [(c.position or c.select).format(session.ref(c.name)) for c in self.key]
        version = [session.selected(layout.version)] if layout.version else []
        fields = [session.selected(column) for column in layout.root.fields]
        selected = list(dict.fromkeys(fields + version + position))
        self.embeds = Embeds(session, layout.root, "t", selected)
        self._has_json = self._records.has_json or self.embeds.has_json
        unbounded = [session.selected(column) for column in layout.root.fields if column.unbounded]
        plain = all(column.kind in _PLAIN_KINDS for column in layout.root.fields)
        self._selection = SelectList(tuple(selected), tuple(map(selected.index, unbounded)), plain)
        # SQLite gives such a load as one row.
        self.is_plain = plain and not layout.root.embeds
        self._select_key = ", ".join(key)
        self._select_position = ", ".join(position)
        self._key_at = list(map(selected.index, key))
        self._position_at = list(map(selected.index, position))
        self._version_at = selected.index(version[0]) if version else None

    def find(self, session: Session, ids: list[str]) -> LoadResult:
        """Look for well-spelled ids. The result also holds the rows that its aliases lead to."""
        at_most = None if self.layout.root.embeds else session.quickest_keys
        parts = [
            part
            for among, params in keys.conditions(session, self.key, ids, at_most)
            if (part := session.fetch_columns(self._selection, f"{self._from} WHERE {among}", params, len(ids)))
        ]
        values = parts[0] if len(parts) == 1 else [list(chain(*column)) for column in zip(*parts, strict=True)]
        loaded = self._objects(session, values)
        if loaded.ids == ids and not loaded.failed:
            # New rows come back in the order asked. The caller's texts have their hashes already.
            loaded.ids = ids.copy()
            return loaded
        missing = set(ids).difference(loaded.ids, loaded.failed)
        # The rows that were not asked for under their own spelling show a loose key, too.
        strangers = len(ids) - len(missing) < len(loaded.ids) + len(loaded.failed)
        if missing and values and (self.layout.loose_key or strangers):
            loaded.aliases = self._own_spellings(session, list(missing))
            missing -= loaded.aliases.keys()
        loaded.absent = list(filter(missing.__contains__, ids)) if missing else []
        return loaded

    def present(self, session: Session, ids: list[str], filtered: bool = True) -> list[str]:
        rows: list[Row] = []
        relation = self._from if filtered else f"FROM {self.layout.root.sql} t"
        for among, params in keys.conditions(session, self.key, ids, session.quickest_keys):
            rows += session.fetch(f"SELECT {self._select_key} {relation} WHERE {among}", params)
        return self._ids(rows)

    def page(self, session: Session, after: Sequence[Any] | None, limit: int) -> tuple[LoadResult, list[Any] | None]:
        """The objects after a position, and the next position if more follow."""
        rows = session.fetch_bounded(self._selection, *self._page_clauses(session, after, limit))
        position = None
        if len(rows) > limit:
            position = [rows[limit - 1][at] for at in self._position_at]
            # The extra row stays only to show that the last key matches two rows.
            if position != [rows[limit][at] for at in self._position_at]:
                rows = rows[:limit]
        return self._objects(session, transposed(rows)), position

    def page_of_ids(
        self, session: Session, after: Sequence[Any] | None, limit: int, through: int | None = None
    ) -> tuple[list[str], list[Any] | None]:
        """`through` is the last value wanted of a key that is one integer."""
        rest, params = self._page_clauses(session, after, limit, through)
        rows = session.fetch_keys(f"SELECT {self._select_key}, {self._select_position} {rest}", params)
        position = list(rows[limit - 1][len(self.key) :]) if len(rows) > limit else None
        return list(dict.fromkeys(self._ids(rows[:limit]))), position

    def count(self, session: Session) -> int:
        return int(session.fetch(f"SELECT count(*) {self._from}")[0][0])

    def _page_clauses(
        self, session: Session, after: Sequence[Any] | None, limit: int, through: int | None = None
    ) -> tuple[str, list[Any]]:
        params: list[Any] = []
        conditions = [f"{session.ref(column.name)} IS NOT NULL" for column in self.key]
        if after is not None:
            conditions.insert(0, session.after(self.key, after, params))
        if through is not None:
            conditions.append(f"{session.refs(self.key)} <= {through:d}")
        return (
            f"{self._from} WHERE {' AND '.join(conditions)} ORDER BY {session.refs(self.key)} LIMIT {limit + 1}",
            params,
        )

    def _ids(self, rows: Sequence[Row]) -> list[str]:
        """Of rows that start with the key."""
        return keys.ids_of(self.key, [list(map(itemgetter(at), rows)) for at in range(len(self.key))])

    def _objects(self, session: Session, values: Columns) -> LoadResult:
        if not values:
            return LoadResult(self.shape)
        ids = keys.ids_of(self.key, [values[at] for at in self._key_at])
        failed = self._id_faults(ids)
        if failed and self.layout.root.embeds:
            # Such a key could not be asked for again.
            wanted = [object_id not in failed for object_id in ids]
            loaded = self._objects(
                session, [list(compress(column, wanted)) for column in values] if any(wanted) else ()
            )
            loaded.failed = failed | loaded.failed
            return loaded
        documents, faults = encode(self._records.make(values, self.embeds.read(session, values)), self._has_json)
        failed.update((ids[at], reason) for at, reason in faults.items())
        loaded = LoadResult(self.shape, ids, self._versions(values), documents, failed=failed)
        if failed:
            keep(loaded, [object_id not in failed for object_id in ids])
        return loaded

    def _id_faults(self, ids: list[str]) -> dict[str, str]:
        faults = {}
        if not keys.storable(ids):
            faults = {one: fault for one in ids if (fault := keys.id_fault(one, len(self.key)))}
        if len(set(ids)) < len(ids):
            reason = "the key matches more than one row. Set `key` to columns that identify a row."
            faults.update((one, reason) for one, count in Counter(ids).items() if count > 1)
        return faults

    def _versions(self, values: Sequence[Sequence[Any]]) -> list[int | None]:
        if self._version_at is None:
            return [None] * len(values[0])
        versions = values[self._version_at]
        if set(map(type, versions)) != {int}:
            versions = [version if type(version) is int else None for version in versions]
        if max(filter(None, versions), default=0) > _MAX_VERSION:
            raise BadData(f"the version is above {_MAX_VERSION}, which no message or store can hold")
        return list(versions)

    def _own_spellings(self, session: Session, ids: list[str]) -> dict[str, str]:
        """Only the source knows which row each id matches. Most match none, so that is asked first."""
        own: dict[str, str] = {}
        if not self.present(session, ids):
            return own
        for chunk in _chunks(ids, _PAIRS_PER_STATEMENT):
            params: list[Any] = []
            selects = [
                f"SELECT {self._select_key}, {at} {self._from} "
                f"WHERE {session.among(self.key, keys.parts_of([one], len(self.key)), params)}"
                for at, one in enumerate(chunk)
            ]
            rows = session.fetch(" UNION ALL ".join(selects), params)
            own.update((chunk[row[-1]], found) for row, found in zip(rows, self._ids(rows), strict=True))
        return {asked: found for asked, found in own.items() if asked != found}


def keep(loaded: LoadResult, wanted: list[bool]) -> None:
    loaded.ids = list(compress(loaded.ids, wanted))
    loaded.versions = list(compress(loaded.versions, wanted))
    loaded.documents = list(compress(loaded.documents, wanted))


def _chunks(ids: list[str], size: int) -> Iterator[list[str]]:
    return (ids[start : start + size] for start in range(0, len(ids), size))
