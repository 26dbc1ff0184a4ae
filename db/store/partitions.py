"""The partitions' state, and the one transaction that acknowledges a cycle's work."""

from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import Any

import msgspec
from msgspec import UNSET, Struct
from sqlalchemy import (
    BigInteger,
    Connection,
    Select,
    Text,
    Update,
    bindparam,
    case,
    exists,
    func,
    select,
    true,
    update,
)

from db.database import Database, Repository
from db.store.fan_outs import add_fan_outs
from db.store.fences import NEW_FENCE, Fences, new_fence, read_fences, require_fences
from db.store.log_writes import Placed, append_records, move_ends, start_epoch
from db.store.objects import write_load
from db.store.pending import add_outbound, add_refreshes, add_scans, delete_serials
from db.store.prepared import execute, read
from db.store.recent import RecentWrites
from db.store.tables import outbound, partitions, refreshes, replica, types, waiting
from db.store.waiting import write_waiting
from schemas.errors import BadData
from schemas.marks import Mark, as_text
from schemas.objects import LoadResult
from schemas.waiting import Checkpoint


class PartitionState(Struct):
    number: int
    fence: int
    # The offset of the next batch to apply.
    position: int
    # The highest cache-message offset applied, for each cache-message partition.
    seen: dict[str, int]
    # Of the last batch before the position, if it is known.
    mark: Mark | None
    topic_id: str
    partitions: int
    filled: bool
    next_due: int | None
    has_waiting: bool
    has_refreshes: bool
    has_outbound: bool


def _states() -> Select[*tuple[Any, ...]]:
    own = partitions.c.part
    return select(
        *partitions.c["part", "stamp", "position", "seen", "mark"],
        replica.c.topic_id,
        replica.c.partitions,
        replica.c.filled,
        select(func.min(waiting.c.due_at)).where(waiting.c.part == own).scalar_subquery(),
        *(exists().where(table.c.part == own) for table in (waiting, refreshes, outbound)),
    ).join(replica, true())


_ALL_STATES = _states()
_SOME_STATES = _states().where(partitions.c.part.in_(bindparam("numbers", expanding=True)))
_FINGERPRINTS = select(types.c.name, types.c.fingerprint).where(types.c.definition.is_not(None))


class Partitions(Repository):
    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self.recent = RecentWrites()

    def states(self, numbers: Sequence[int] | None = None) -> dict[int, PartitionState]:
        rows = read(self._database, _ALL_STATES if numbers is None else _SOME_STATES, {"numbers": numbers or ()})
        return {state.number: state for state in map(_to_state, rows)}

    def fences(self) -> Fences:
        with self._database.connect() as connection:
            return read_fences(connection)

    def fingerprints(self) -> dict[str, str | None]:
        """The types that the store holds, and the shape it wants for each. Read it after the fences."""
        return dict(read(self._database, _FINGERPRINTS))

    def commit(
        self,
        fences: Fences,
        loads: Sequence[LoadResult],
        checkpoints: Sequence[Checkpoint] = (),
        timeout_ms: int | None = None,
        new_epoch: bool = False,
        placed: Placed | None = None,
    ) -> Fences:
        """Write all of it or nothing, and return the new fences. Raises Conflict, BadData or Outage."""
        with self._database.transaction(timeout_ms) as connection:
            if new_epoch:
                start_epoch(connection)
            require_fences(connection, fences)
            # The rows of `restock_objects`: one upsert for those found, and a delete for the rest.
            written = [(loaded, write_load(connection, loaded)) for loaded in loads]
            logged = append_records(connection, ((one.shape.type, ids) for one, ids in written), placed)
            move_ends(connection, logged.sequence, logged.ids.keys() - fences.keys())
            swapped = _swap_and_advance(connection, fences, dict.fromkeys(logged.ids, logged.sequence), checkpoints)
            if checkpoints:
                _write_pending(connection, checkpoints)
        if logged.ids and self.recent.is_kept:
            self.recent.note(logged, written)
        return swapped

    def write_apart(
        self, fences: Fences, loaded: LoadResult, timeout_ms: int | None = None
    ) -> tuple[Fences, dict[str, str]]:
        """Write each object that the store accepts. Returns the new fences, and why it refused the rest."""
        try:
            return self.commit(fences, [loaded], (), timeout_ms), {}
        except BadData as error:
            gone = loaded.gone
            if len(loaded.ids) + len(gone) <= 1:
                return fences, dict.fromkeys([*loaded.ids, *gone], f"the store refused it: {error}")
        refused: dict[str, str] = {}
        for half in _halves(loaded, gone):
            fences, more = self.write_apart(fences, half, timeout_ms)
            refused |= more
        return fences, refused


def _swap_and_advance(
    connection: Connection, numbers: Collection[int], ends: Mapping[int, int], checkpoints: Sequence[Checkpoint]
) -> Fences:
    """The partitions' new fence, the ends of their logs and their checkpoints."""
    fence, by_number = new_fence(), {one.partition: one for one in checkpoints}
    values: dict[str, object] = {"new": fence}
    for at, number in enumerate(numbers):
        values |= {f"part{at}": number, f"sequence{at}": ends.get(number)}
        if (one := by_number.get(number)) is not None:
            values |= {f"position{at}": one.position, f"seen{at}": msgspec.json.encode(one.seen).decode()}
            values[f"mark{at}"] = None if one.mark is UNSET else as_text(one.mark)
    if numbers:
        execute(connection, _advance(len(numbers)), values)
    return dict.fromkeys(numbers, fence)


def _write_pending(connection: Connection, checkpoints: Sequence[Checkpoint]) -> None:
    kept = [(one.partition, change) for one in checkpoints for change in one.waiting]
    write_waiting(connection, kept, [key for one in checkpoints for key in one.settled])
    add_outbound(connection, [(one.partition, record) for one in checkpoints for record in one.outbound])
    add_scans(connection, [scan for one in checkpoints for scan in one.scans])
    add_fan_outs(connection, [order for one in checkpoints for order in one.fan_outs])
    add_refreshes(connection, [order for one in checkpoints for order in one.refreshes])
    delete_serials(connection, refreshes, [serial for one in checkpoints for serial in one.refreshes_done])


@cache
def _advance(count: int) -> Update:
    """One statement for so many partitions. A worker frozen within psycopg's executemany would keep its locks."""
    rows = [partitions.c.part == bindparam(f"part{at}") for at in range(count)]

    def unless_null(name: str, kind: type[BigInteger | Text]) -> tuple[str, Any]:
        given = case(*((row, bindparam(f"{name}{at}", type_=kind)) for at, row in enumerate(rows)))
        return name, func.coalesce(given, partitions.c[name])

    kinds = ("sequence", BigInteger), ("position", BigInteger), ("seen", Text), ("mark", Text)
    changes = *NEW_FENCE, *(unless_null(*one) for one in kinds)
    return update(partitions).where(partitions.c.part.in_([row.right for row in rows])).ordered_values(*changes)


def _halves(loaded: LoadResult, gone: list[str]) -> list[LoadResult]:
    if gone and loaded.ids:
        return [
            LoadResult(loaded.shape, absent=gone),
            LoadResult(loaded.shape, loaded.ids, loaded.versions, loaded.documents),
        ]
    middle = (len(gone) + len(loaded.ids)) // 2
    return [
        LoadResult(loaded.shape, loaded.ids[half], loaded.versions[half], loaded.documents[half], gone[half])
        for half in (slice(middle), slice(middle, None))
    ]


def _to_state(row: Sequence[Any]) -> PartitionState:
    number, fence, position, seen, mark, topic_id, count, filled, next_due, *has = row
    place = number, fence, position, msgspec.json.decode(seen), Mark.parse(mark)
    return PartitionState(*place, topic_id, count, bool(filled), next_due, *map(bool, has))
