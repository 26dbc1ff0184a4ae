"""Objects that wait for a sink: rejected ones through their rounds and as dead letters, and a long outage's backlog.

They are `Waiting` changes like the applier's. `batch_offset` holds the fence at which each began to wait.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, bindparam, delete, func, insert, select, tuple_, update

from db.database import Repository
from db.store.exports.fences import owe_letters, raise_fences
from db.store.exports.tables import sink_waiting
from db.store.prepared import fetch
from db.store.waiting import Tally, matching
from schemas.messages import Outbound
from schemas.waiting import ExpectedChange, Key, State, Waiting

_own = sink_waiting.c
_CHANGES = select(
    *(_own.type, _own.id, _own.state, _own.since, _own.due_at, _own.fence),
    *(_own.round, _own.attempts, _own.reason, _own.lettered, _own.part, _own.sink),
)
_FEW = 100
_FIRST_FEW = _CHANGES.where(_own.sink == bindparam("name")).limit(_FEW)
_UNSETTLED = _own.state.in_(["looking", "parked"])


def write_sink_waiting(
    connection: Connection, name: str, kept: Sequence[tuple[int, Waiting]], settled: Iterable[Key]
) -> None:
    for condition in _of(connection, name, [*settled, *((one.type, one.id) for _, one in kept)]):
        connection.execute(delete(sink_waiting).where(condition))
    if kept:
        connection.execute(insert(sink_waiting), [_to_row(name, partition, one) for partition, one in kept])


def close_letters(connection: Connection, dead: ColumnElement[bool], closing: Callable[[Key], Outbound]) -> int:
    rows = connection.execute(select(_own.part, _own.type, _own.id).where(dead))
    owe_letters(connection, [(partition, closing((type_name, id_))) for partition, type_name, id_ in rows])
    return connection.execute(delete(sink_waiting).where(dead)).rowcount


class SinkWaiting(Repository):
    def among(self, name: str, ids: Mapping[str, Collection[str]]) -> list[Waiting]:
        """Those of these objects, given by type, that wait. Most often few do, and reading all of them is quicker."""
        with self._database.connect() as connection:
            rows = fetch(connection, _FIRST_FEW, {"name": name})
            if len(rows) == _FEW:
                conditions = _of(connection, name, ((type_name, one) for type_name in ids for one in ids[type_name]))
                rows = [row for some in conditions for row in connection.execute(_CHANGES.where(some))]
        return [one for one in map(_from_row, rows) if one.id in ids.get(one.type, ())]

    def due(self, name: str, numbers: Collection[int], now: int, limit: int) -> list[tuple[int, Waiting]]:
        """Each with its partition."""
        query = _CHANGES.where(_own.sink == name, _own.part.in_(numbers), _own.due_at <= now).limit(limit)
        return [(row.part, _from_row(row)) for row in self._database.read(query)]

    def dead(self, name: str, after: Key | None, limit: int, type_name: str | None = None) -> list[Waiting]:
        query = _CHANGES.where(_own.sink == name, _own.state == "dead").order_by(_own.type, _own.id).limit(limit)
        query = query if type_name is None else query.where(_own.type == type_name)
        query = query if after is None else query.where(tuple_(_own.type, _own.id) > after)
        return list(map(_from_row, self._database.read(query)))

    def lettered(self) -> Iterator[tuple[str, Waiting]]:
        """Those with an open record in the dead-letter topic, each with its sink."""
        with self._database.connect() as connection:
            yield from ((row.sink, _from_row(row)) for row in connection.execute(_CHANGES.where(_own.lettered)))

    def tally(self, name: str) -> dict[State, Tally]:
        query = select(_own.state, func.count(), func.min(_own.since)).where(_own.sink == name).group_by(_own.state)
        return defaultdict(Tally, {state: Tally(count, since) for state, count, since in self._database.read(query)})

    def count_dead(self) -> int:
        return int(self._database.read(select(func.count()).where(_own.state == "dead"))[0][0])

    def unsettled(self, name: str, up_to_fence: int | None = None, state: State | None = None) -> Waiting | None:
        """Some object that is neither sent nor dead, and began to wait at that fence or before."""
        query = _CHANGES.where(_own.sink == name, _UNSETTLED if state is None else _own.state == state).limit(1)
        rows = self._database.read(query if up_to_fence is None else query.where(_own.fence <= up_to_fence))
        return _from_row(rows[0]) if rows else None

    def replay(self, name: str, keys: Sequence[Key], now: int) -> int:
        """Give these dead letters all their rounds again. Returns how many were dead."""
        again = update(sink_waiting).values(state="looking", due_at=now, round=0).where(_own.state == "dead")
        with self._database.transaction() as connection:
            raise_fences(connection, name)
            return sum(connection.execute(again.where(some)).rowcount for some in _of(connection, name, keys))

    def discard(self, name: str, keys: Sequence[Key], closing: Callable[[Key], Outbound]) -> int:
        """Forget these dead letters. Returns how many were dead."""
        with self._database.transaction() as connection:
            raise_fences(connection, name)
            dead = _own.state == "dead"
            return sum(close_letters(connection, dead & some, closing) for some in _of(connection, name, keys))


def _of(connection: Connection, name: str, keys: Iterable[Key]) -> list[ColumnElement[bool]]:
    return [(_own.sink == name) & some for some in matching(connection, keys, sink_waiting)]


def _to_row(name: str, partition: int, one: Waiting) -> dict[str, Any]:
    same = ("type", "id", "state", "since", "due_at", "round", "attempts", "reason", "lettered")
    return {"sink": name, "part": partition, "fence": one.batch_offset} | {key: getattr(one, key) for key in same}


def _from_row(row: Sequence[Any]) -> Waiting:
    type_name, object_id, state, since, due_at, fence, round_, attempts, reason, lettered, *_ = tuple(row)
    return Waiting(
        *(type_name, object_id, ExpectedChange(), state, since, due_at, fence),
        round=round_,
        attempts=attempts,
        reason=reason,
        lettered=bool(lettered),
    )
