"""Each sink's own fence in each partition. It is apart from the applier's, so a sink never holds up the store.

Locks are taken in one order: the sink's row, its partitions by number, then the store's partitions.
"""

from collections.abc import Mapping, Sequence

from sqlalchemy import Connection, bindparam, select, update

from db.store.exports.tables import sink_partitions
from db.store.fences import lock_partitions
from db.store.pending import add_outbound
from db.store.prepared import fetch
from schemas.errors import Conflict
from schemas.messages import Outbound

OF_SINK = sink_partitions.c.sink == bindparam("name")
THESE = OF_SINK & sink_partitions.c.part.in_(bindparam("numbers", expanding=True))
_FENCES = select(sink_partitions.c.part, sink_partitions.c.fence).order_by(sink_partitions.c.part).with_for_update()
_LOCK_THESE = _FENCES.where(THESE)


def require_fences(connection: Connection, name: str, fences: Mapping[int, int]) -> None:
    """Locks them. Raises Conflict if one has moved."""
    if dict(fetch(connection, _LOCK_THESE, {"name": name, "numbers": list(fences)})) != fences:
        raise Conflict(f"a partition of sink {name} was written since its fence was read")


def raise_fences(connection: Connection, name: str) -> int:
    """For a writer that relies on nothing read before. Cycles in flight start again. Returns the highest."""
    fences = dict(connection.execute(_FENCES.where(OF_SINK), {"name": name}).all())
    connection.execute(update(sink_partitions).where(OF_SINK).values(fence=sink_partitions.c.fence + 1), {"name": name})
    return max(fences.values(), default=0) + 1


def owe_letters(connection: Connection, owed: Sequence[tuple[int, Outbound]]) -> None:
    """Under the store's own lock, which keeps them in order with letters that are being restated."""
    if owed:
        lock_partitions(connection, {partition for partition, _ in owed})
        add_outbound(connection, owed)
