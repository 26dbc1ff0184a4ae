"""Finding objects by the values of an index, a page at a time."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection

from db.store.views.dialect import ViewDialect
from db.store.views.plan import ViewPlan
from schemas.errors import Refused
from schemas.objects import Kind

# A page ends early at this size, though it always holds one object.
PAGE_BYTES = 8 * 1024 * 1024
# Documents up to this size come with their ids. Larger ones are fetched only as far as the page has room.
_SMALL_BYTES = 8 * 1024
# Stands around a parameter's name until the statement is complete. No column's name can hold it.
_MARK = "\0"
_PROBE = f"{_MARK}probe{_MARK}"


class Match(NamedTuple):
    id: str
    version: int | None
    document: str


class Matches(NamedTuple):
    objects: list[Match]
    # The id to go on after. None on the last page.
    after: str | None


class Lookup:
    """The statements for one set of columns. Raises Refused unless an index starts with exactly those."""

    def __init__(self, dialect: ViewDialect, plan: ViewPlan, asked: frozenset[str]) -> None:
        if (index := plan.index_for(asked)) is None:
            known = "; ".join(", ".join(index) for index in plan.indexes) or "none"
            problem = f"No index of {plan.type} starts with {', '.join(sorted(asked))}." if asked else "Name a column."
            raise Refused(f"{problem} Its indexes: {known}. Add one to types.{plan.type}.indexes.")
        self._dialect = dialect
        self._kinds = {field: plan.fields[field] for field in index[: len(asked)]}
        self._matching = dialect.matching(plan, index, list(self._kinds), _PROBE)

    def page(self, connection: Connection, values: Mapping[str, str], after: str | None, limit: int) -> Matches:
        # The values are put in a document, so that they are converted just as the stored ones were.
        probe = msgspec.json.encode({field: self._json(field, text) for field, text in values.items()}).decode()
        small = f"CASE WHEN {self._dialect.size} <= {_SMALL_BYTES} THEN {self._dialect.text} END"
        onward = "" if after is None else f" AND id > {_MARK}after{_MARK}"
        statement = f"SELECT id, version, {small} {self._matching}{onward} ORDER BY id LIMIT {limit + 1}"
        rows = _run(connection, statement, probe=probe, after=after)
        if not rows:
            self._require_fit(connection, probe)
        found, size, last = [], 0, None
        for object_id, version, document in rows[:limit]:
            last = object_id
            if document is None:
                large = f"SELECT version, {self._dialect.text} {self._matching} AND id = {_MARK}id{_MARK}"
                if not (still := _run(connection, large, probe=probe, id=object_id)):
                    continue
                version, document = still[0]
            found.append(Match(object_id, version, document))
            if (size := size + len(document)) >= PAGE_BYTES:
                break
        return Matches(found, last if rows and last != rows[-1][0] else None)

    def _json(self, field: str, text: str) -> object:
        if self._kinds[field] not in (Kind.BOOLEAN, Kind.JSON):
            return text
        try:
            return msgspec.Raw(msgspec.json.format(text, indent=-1))
        except (msgspec.DecodeError, RecursionError):
            raise self._misfit(field) from None

    def _require_fit(self, connection: Connection, probe: str) -> None:
        """An empty page would hide that the question was wrong."""
        if typed := {field: kind for field, kind in self._kinds.items() if kind is not Kind.TEXT}:
            tests = ", ".join(f"({self._dialect.value(_PROBE, field, kind)}) IS NULL" for field, kind in typed.items())
            for field, unfit in zip(typed, _run(connection, f"SELECT {tests}", probe=probe)[0], strict=True):
                if unfit:
                    raise self._misfit(field)

    def _misfit(self, field: str) -> Refused:
        return Refused(f"{field} holds {self._kinds[field]} values. Write the value as the documents do.")


def _run(connection: Connection, statement: str, **parameters: str | None) -> list[Any]:
    sqlite = connection.dialect.name == "sqlite"
    parts = (statement if sqlite else statement.replace("%", "%%")).split(_MARK)
    parts[1::2] = [f":{name}" if sqlite else f"%({name})s" for name in parts[1::2]]
    return list(connection.exec_driver_sql("".join(parts), parameters))
