"""How far each sink has come, what it is ordered to send, and the two transactions of an export cycle."""

from collections.abc import Collection, Iterable, Mapping
from functools import cache

import msgspec
from sqlalchemy import BigInteger, Connection, Update, bindparam, case, exists, func, insert, select, update

from db.database import Repository
from db.store.bulk import chunks
from db.store.exports.fences import OF_SINK, THESE, owe_letters, require_fences
from db.store.exports.tables import sink_orders, sink_partitions, sink_waiting
from db.store.exports.waiting import write_sink_waiting
from db.store.pending import delete_serials
from db.store.prepared import execute, read
from schemas.exports import SinkCheckpoint, SinkOrder, SinkPartition

_ORDERS_READ = 256
_own = sink_partitions.c
_PARTITIONS = select(
    *(_own.part, _own.position, _own.fence, _own.acknowledged),
    exists().where(sink_orders.c.sink == _own.sink, sink_orders.c.part == _own.part),
    select(func.min(sink_waiting.c.due_at))
    .where(sink_waiting.c.sink == _own.sink, sink_waiting.c.part == _own.part)
    .scalar_subquery(),
).where(OF_SINK)
_TAKE = update(sink_partitions).where(THESE).values(fence=bindparam("sequence"))


def add_orders(connection: Connection, name: str, orders: Iterable[SinkOrder]) -> None:
    rows = [
        {"sink": name, "part": one.partition, "type": one.type, "size": len(one.ids), "ids": _as_text(one.ids)}
        for one in orders
    ]
    if rows:
        connection.execute(insert(sink_orders), rows)


def read_orders(connection: Connection, serials: Iterable[int]) -> dict[int, SinkOrder]:
    columns = select(sink_orders.c.seq, sink_orders.c.part, sink_orders.c.type, sink_orders.c.ids)
    return {
        serial: SinkOrder(partition, type_name, msgspec.json.decode(ids))
        for some in chunks(list(serials))
        for serial, partition, type_name, ids in connection.execute(columns.where(sink_orders.c.seq.in_(some)))
    }


class SinkProgress(Repository):
    def partitions(self, name: str) -> dict[int, SinkPartition]:
        """None until the sink's target has first been reached."""
        rows = read(self._database, _PARTITIONS, {"name": name})
        return {row[0]: SinkPartition(row[1], row[2], row[3], bool(row[4]), row[5]) for row in rows}

    def order(self, name: str, orders: Iterable[SinkOrder]) -> None:
        with self._database.transaction() as connection:
            add_orders(connection, name, orders)

    def orders(self, name: str, numbers: Collection[int], objects: int) -> dict[int, SinkOrder]:
        """The oldest of these partitions by serial, until they name so many objects."""
        query = select(sink_orders.c.seq, sink_orders.c.size).order_by(sink_orders.c.seq).limit(_ORDERS_READ)
        with self._database.connect() as connection:
            serials = []
            for serial, size in connection.execute(
                query.where(sink_orders.c.sink == name, sink_orders.c.part.in_(numbers))
            ).all():
                serials.append(serial)
                if (objects := objects - size) <= 0:
                    break
            return read_orders(connection, serials)

    def ordered(self, name: str, up_to: int | None = None) -> tuple[int, int | None]:
        """The objects in orders up to that serial, and the last serial among them."""
        query = select(func.sum(sink_orders.c.size), func.max(sink_orders.c.seq)).where(sink_orders.c.sink == name)
        objects, last = self._database.read(query if up_to is None else query.where(sink_orders.c.seq <= up_to))[0]
        return int(objects or 0), last

    def take(self, name: str, fences: Mapping[int, int], sequence: int) -> None:
        """Make `sequence` the fence of these partitions. Raises Conflict if anyone has since `fences` were read."""
        with self._database.transaction() as connection:
            require_fences(connection, name, fences)
            execute(connection, _TAKE, {"name": name, "numbers": list(fences), "sequence": sequence})

    def commit(self, name: str, fences: Mapping[int, int], checkpoint: SinkCheckpoint) -> None:
        """Write all of it or nothing. Raises Conflict."""
        values: dict[str, object] = {"name": name, "numbers": list(checkpoint.partitions)}
        for at, (number, one) in enumerate(checkpoint.partitions.items()):
            values |= {f"part{at}": number, f"position{at}": one.position}
            values |= {f"fence{at}": one.fence, f"acknowledged{at}": one.acknowledged}
        with self._database.transaction() as connection:
            require_fences(connection, name, fences)
            execute(connection, _advance(len(checkpoint.partitions)), values)
            delete_serials(connection, sink_orders, checkpoint.orders_done)
            write_sink_waiting(connection, name, checkpoint.waiting, checkpoint.settled)
            owe_letters(connection, checkpoint.outbound)


@cache
def _advance(count: int) -> Update:
    """One statement for so many partitions, as in the applier's checkpoint."""
    rows = [_own.part == bindparam(f"part{at}") for at in range(count)]
    values = {
        column: case(*((row, bindparam(f"{column}{at}", type_=BigInteger)) for at, row in enumerate(rows)))
        for column in ("position", "fence", "acknowledged")
    }
    return update(sink_partitions).where(THESE).values(values)


def _as_text(ids: list[str]) -> str:
    return msgspec.json.encode(ids).decode()
