"""A partition's state, and the one transaction that acknowledges its work."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct
from sqlalchemy import Select, bindparam, exists, func, select, true, update

from db.database import Database
from db.store.fences import Fences, read_fences, swap_fences
from db.store.objects import write_load
from db.store.pending import add_outbound, add_refreshes, add_scans, delete_serials
from db.store.tables import outbound, partitions, refreshes, replica, types, waiting
from db.store.waiting import write_waiting
from schemas.errors import BadData, Outage
from schemas.objects import LoadResult
from schemas.waiting import Checkpoint


class PartitionState(Struct):
    number: int
    fence: int
    # The offset of the next batch to apply.
    position: int
    # The highest cache-message offset applied, for each cache-message partition.
    seen: dict[str, int]
    topic_id: str
    partitions: int
    filled: bool
    next_due: int | None
    has_waiting: bool
    has_refreshes: bool
    has_outbound: bool

    @property
    def fences(self) -> Fences:
        return {self.number: self.fence}


def _states() -> Select[*tuple[Any, ...]]:
    own = partitions.c.part
    return select(
        partitions,
        replica.c.topic_id,
        replica.c.partitions,
        replica.c.filled,
        select(func.min(waiting.c.due_at)).where(waiting.c.part == own).scalar_subquery(),
        *(exists().where(table.c.part == own) for table in (waiting, refreshes, outbound)),
    ).join(replica, true())


_ALL_STATES = _states()
_ONE_STATE = _states().where(partitions.c.part == bindparam("number"))
_FINGERPRINTS = select(types.c.name, types.c.fingerprint).where(types.c.definition.is_not(None))
_ADVANCE = update(partitions).where(partitions.c.part == bindparam("number"))


class Partitions:
    def __init__(self, database: Database) -> None:
        self._database = database

    def state(self, number: int) -> PartitionState:
        with self._database.connect() as connection:
            row = connection.execute(_ONE_STATE, {"number": number}).first()
        if row is None:
            raise Outage("store", f"{self._database} has no partition {number} yet")
        return _to_state(row)

    def states(self) -> dict[int, PartitionState]:
        with self._database.connect() as connection:
            return {state.number: state for state in map(_to_state, connection.execute(_ALL_STATES))}

    def fences(self) -> Fences:
        with self._database.connect() as connection:
            return read_fences(connection)

    def fingerprints(self) -> dict[str, str | None]:
        """The types that the store holds, and the shape it wants for each. Read it after the fences."""
        with self._database.connect() as connection:
            return dict(connection.execute(_FINGERPRINTS).all())

    def commit(self, fences: Fences, loads: Sequence[LoadResult], checkpoint: Checkpoint | None = None) -> Fences:
        """Write all of it or nothing, and return the new fences. Raises Conflict, BadData or Outage."""
        with self._database.transaction() as connection:
            swapped = swap_fences(connection, fences)
            for loaded in loads:
                write_load(connection, loaded)
            if checkpoint is not None:
                seen = msgspec.json.encode(checkpoint.seen).decode()
                connection.execute(
                    _ADVANCE, {"number": checkpoint.partition, "position": checkpoint.position, "seen": seen}
                )
                write_waiting(connection, checkpoint.partition, checkpoint.waiting, checkpoint.settled)
                add_outbound(connection, [(checkpoint.partition, record) for record in checkpoint.outbound])
                add_scans(connection, checkpoint.scans)
                add_refreshes(connection, checkpoint.refreshes)
                delete_serials(connection, refreshes, checkpoint.refreshes_done)
        return swapped

    def write_apart(self, fences: Fences, loaded: LoadResult) -> tuple[Fences, dict[str, str]]:
        """Write each object that the store accepts. Returns the new fences, and why it refused the rest."""
        try:
            return self.commit(fences, [loaded]), {}
        except BadData as error:
            gone = [*loaded.absent, *loaded.aliases]
            if len(loaded.ids) + len(gone) <= 1:
                return fences, dict.fromkeys([*loaded.ids, *gone], f"the store refused it: {error}")
        refused: dict[str, str] = {}
        for half in _halves(loaded, gone):
            fences, more = self.write_apart(fences, half)
            refused |= more
        return fences, refused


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
    number, fence, position, seen, *rest = row
    return PartitionState(number, fence, position, msgspec.json.decode(seen), *rest)
