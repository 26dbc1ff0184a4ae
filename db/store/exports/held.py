"""What the store knows of each sink, and the changes to it that must be whole: a new definition, a new marker."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection, bindparam, delete, insert, select, update

from db.database import Repository
from db.store.bulk import chunks
from db.store.changes import read_ends
from db.store.exports.fences import raise_fences
from db.store.exports.progress import add_orders, read_orders
from db.store.exports.tables import sink_orders, sink_partitions, sink_waiting, sinks
from db.store.exports.waiting import close_letters
from db.store.fences import lock_partitions
from db.store.prepared import read
from db.store.replica import move_waiting
from db.store.tables import changes
from schemas.errors import Conflict
from schemas.exports import HeldSink, SinkOrder
from schemas.messages import Outbound
from schemas.placement import partitions_of
from schemas.waiting import Key

_STATE = select(sinks.c.state).where(sinks.c.name == bindparam("name"))
_ROWS_PER_READ = 50
# A cycle takes whole orders, and is to be small after an outage.
_IDS_PER_ORDER = 500
_decode = msgspec.json.Decoder(HeldSink).decode


def orders_of(type_name: str, ids: Sequence[str], partitions: int) -> list[SinkOrder]:
    placed: list[list[str]] = [[] for _ in range(partitions)]
    for partition, object_id in zip(partitions_of(type_name, ids, partitions), ids, strict=True):
        placed[partition].append(object_id)
    return [
        SinkOrder(partition, type_name, [*some])
        for partition, all_ids in enumerate(placed)
        for some in chunks(all_ids, _IDS_PER_ORDER)
    ]


@dataclass
class SinkEdit:
    """One transaction that holds a sink's row. `held` is written back at its end."""

    connection: Connection
    name: str
    held: HeldSink

    def order(self, type_name: str, ids: Sequence[str]) -> None:
        """Hand these objects to the owners of their partitions."""
        partitions = len(self._positions())
        add_orders(self.connection, self.name, orders_of(type_name, ids, partitions) if partitions else ())

    def retry_all(self, now: int) -> None:
        """What a target has rejected, another one, or another name in it, may accept."""
        raise_fences(self.connection, self.name)
        self.connection.execute(update(sink_waiting).where(sink_waiting.c.sink == self.name).values(due_at=now))

    def drop_letters(self, closing: Callable[[Key], Outbound]) -> None:
        raise_fences(self.connection, self.name)
        close_letters(self.connection, (sink_waiting.c.sink == self.name) & sink_waiting.c.lettered, closing)

    def begin(self, marker: str, can_sweep: bool) -> None:
        """Follow the log under the target's new marker: from where we were, if the log goes on there."""
        connection, name = self.connection, self.name
        fence, positions, ends = raise_fences(connection, name), self._positions(), read_ends(connection)
        if self.held.epoch != ends.epoch or positions.keys() != ends.sequences.keys():
            self._place_again(positions, len(ends.sequences), can_sweep)
            positions = ends.sequences
            self.held.scans = [replace(scan, after_repair=True) for scan in self.held.scans]
        connection.execute(delete(sink_partitions).where(sink_partitions.c.sink == name))
        rows = [{"part": number, "position": at, "fence": fence} for number, at in positions.items()]
        connection.execute(insert(sink_partitions).values(sink=name, acknowledged=0), rows)
        self.held.marker, self.held.epoch = marker, ends.epoch

    def _place_again(self, positions: Mapping[int, int], partitions: int, can_sweep: bool) -> None:
        """Objects may have new partitions. No sweep finds a webhook's missed deletes, so it gets all that is unsent."""
        connection, name = self.connection, self.name
        serials = list(connection.scalars(select(sink_orders.c.seq).where(sink_orders.c.sink == name)))
        for serial in serials:
            for one in read_orders(connection, [serial]).values():
                # A refill sends the rest, and not before the store is repaired.
                if not can_sweep or one.type not in self.held.carried:
                    add_orders(connection, name, orders_of(one.type, one.ids, partitions))
            connection.execute(delete(sink_orders).where(sink_orders.c.seq == serial))
        for type_name, ids in () if can_sweep else self._unsent(positions):
            if type_name in self.held.carried:
                add_orders(connection, name, orders_of(type_name, ids, partitions))
        if positions and len(positions) != partitions:
            move_waiting(
                connection,
                sink_waiting,
                sink_waiting.c.sink == name,
                lambda type_name, object_id: {"part": partitions_of(type_name, [object_id], partitions)[0]},
            )

    def _unsent(self, positions: Mapping[int, int]) -> Iterable[tuple[str, list[str]]]:
        records = select(changes.c.sequence, changes.c.ids).order_by(changes.c.sequence).limit(_ROWS_PER_READ)
        for number, at in positions.items():
            own = records.where(changes.c.part == number)
            while rows := self.connection.execute(own.where(changes.c.sequence > at)).all():
                yield from (pair for _, ids in rows for pair in msgspec.json.decode(ids).items())
                at = rows[-1].sequence

    def _positions(self) -> dict[int, int]:
        query = select(sink_partitions.c.part, sink_partitions.c.position).where(sink_partitions.c.sink == self.name)
        return dict(self.connection.execute(query).all())


class HeldSinks(Repository):
    def all(self) -> dict[str, HeldSink]:
        rows = self._database.read(select(sinks.c.name, sinks.c.state).order_by(sinks.c.name))
        return {name: _decode(state) for name, state in rows}

    def active(self) -> dict[str, HeldSink]:
        return {name: held for name, held in self.all().items() if held.active}

    def get(self, name: str) -> HeldSink | None:
        rows = read(self._database, _STATE, {"name": name})
        return _decode(rows[0][0]) if rows else None

    def add(self, name: str, held: HeldSink) -> None:
        """Raises Conflict if another worker was first."""
        with self._database.transaction() as connection:
            lock_partitions(connection, [0])
            if connection.scalar(_STATE, {"name": name}) is not None:
                raise Conflict(f"another worker has added sink {name}")
            connection.execute(insert(sinks), {"name": name, "active": True, "state": _as_text(held)})

    @contextmanager
    def editing(self, name: str) -> Iterator[SinkEdit]:
        """A new definition or marker makes the sink's cycles in flight start again."""
        with self._database.transaction() as connection:
            if (state := connection.scalar(_STATE.with_for_update(), {"name": name})) is None:
                raise Conflict(f"the store has no sink {name}")
            before, edit = _decode(state), SinkEdit(connection, name, _decode(state))
            yield edit
            if (before.definition, before.marker) != (edit.held.definition, edit.held.marker):
                raise_fences(connection, name)
            if edit.held != before:
                values = {"active": edit.held.active, "state": _as_text(edit.held)}
                connection.execute(update(sinks).where(sinks.c.name == name), values)


def _as_text(held: HeldSink) -> str:
    return msgspec.json.encode(held).decode()
