"""A partition's state, and the one transaction that acknowledges its work."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct
from sqlalchemy import Select, bindparam, exists, func, select, true, update

from db.database import Database
from db.store.fences import Stamps, read_stamps, swap_stamps
from db.store.objects import write_look
from db.store.pending import add_outbound, add_refreshes, add_scans, cross_off
from db.store.tables import outbound, partitions, refreshes, replica, types, waiting
from db.store.waiting import write_waiting
from schemas.errors import BadData, Outage
from schemas.objects import Look
from schemas.waiting import Entry


class PartitionState(Struct):
    number: int
    stamp: int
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
    def stamps(self) -> Stamps:
        return {self.number: self.stamp}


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

    def stamps(self) -> Stamps:
        with self._database.connect() as connection:
            return read_stamps(connection)

    def fingerprints(self) -> dict[str, str | None]:
        """The types that the store holds, and the shape it wants for each. Read it after the stamps."""
        with self._database.connect() as connection:
            return dict(connection.execute(_FINGERPRINTS).all())

    def commit(self, stamps: Stamps, looks: Sequence[Look], entry: Entry | None = None) -> Stamps:
        """Write all of it or nothing, and return the new stamps. Raises Conflict, BadData or Outage."""
        with self._database.transaction() as connection:
            swapped = swap_stamps(connection, stamps)
            for look in looks:
                write_look(connection, look)
            if entry is not None:
                seen = msgspec.json.encode(entry.seen).decode()
                connection.execute(_ADVANCE, {"number": entry.partition, "position": entry.position, "seen": seen})
                write_waiting(connection, entry.partition, entry.waiting, entry.settled)
                add_outbound(connection, [(entry.partition, record) for record in entry.outbound])
                add_scans(connection, entry.scans)
                add_refreshes(connection, entry.refreshes)
                cross_off(connection, refreshes, entry.refreshes_done)
        return swapped

    def write_apart(self, stamps: Stamps, look: Look) -> tuple[Stamps, dict[str, str]]:
        """Write each object that the store accepts. Returns the new stamps, and why it refused the rest."""
        try:
            return self.commit(stamps, [look]), {}
        except BadData as error:
            gone = [*look.absent, *look.aliases]
            if len(look.ids) + len(gone) <= 1:
                return stamps, dict.fromkeys([*look.ids, *gone], f"the store refused it: {error}")
        refused: dict[str, str] = {}
        for half in _halves(look, gone):
            stamps, more = self.write_apart(stamps, half)
            refused |= more
        return stamps, refused


def _halves(look: Look, gone: list[str]) -> list[Look]:
    if gone and look.ids:
        return [Look(look.shape, absent=gone), Look(look.shape, look.ids, look.versions, look.documents)]
    middle = (len(gone) + len(look.ids)) // 2
    return [
        Look(look.shape, look.ids[half], look.versions[half], look.documents[half], gone[half])
        for half in (slice(middle), slice(middle, None))
    ]


def _to_state(row: Sequence[Any]) -> PartitionState:
    number, stamp, position, seen, *rest = row
    return PartitionState(number, stamp, position, msgspec.json.decode(seen), *rest)
