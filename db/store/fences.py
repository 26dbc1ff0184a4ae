"""Each partition's random fence, which lets the later of two loads win.

Whoever changes a partition's objects, waiting changes or position replaces its fence in the same transaction.
It first takes the partition's row lock, always in the same order, so writers cannot deadlock.
A retry record, or the erasure of a column, makes no load the older one, so it takes the lock and leaves the fence.
"""

import secrets
from collections.abc import Iterable

from sqlalchemy import BigInteger, Connection, bindparam, case, select, update

from db.store.prepared import execute, fetch
from db.store.tables import partitions
from schemas.errors import Conflict

Fences = dict[int, int]

_THESE = partitions.c.part.in_(bindparam("numbers", expanding=True))
_READ = select(partitions.c.part, partitions.c.stamp).order_by(partitions.c.part)
_LOCK = _READ.where(_THESE).with_for_update()
_LOGGED = case((partitions.c.logged_stamp == partitions.c.stamp, bindparam("new", type_=BigInteger)), else_=0)
# In this order, because MySQL's later assignments see the earlier ones.
NEW_FENCE = (("logged_stamp", _LOGGED), ("stamp", bindparam("new", type_=BigInteger)))
_SET = update(partitions).where(_THESE).ordered_values(*NEW_FENCE)


def new_fence() -> int:
    # Random, not counted: after a restore, a counter would come round to a frozen worker's value again.
    return secrets.randbits(63)


def read_fences(connection: Connection) -> Fences:
    return dict(sorted(fetch(connection, _READ)))


def require_fences(connection: Connection, fences: Fences) -> None:
    """For a writer that has loaded from the source, and goes on to set NEW_FENCE in these partitions.

    Raises Conflict if anyone wrote since it read `fences`.
    """
    if lock_partitions(connection, fences) != fences:
        raise Conflict("a partition was written since its fence was read")


def take_fences(connection: Connection) -> None:
    """For a writer that relies on nothing read before this transaction. Cycles in flight start again."""
    numbers = list(lock_partitions(connection, read_fences(connection)))
    execute(connection, _SET, {"numbers": numbers, "new": new_fence()})


def lock_partitions(connection: Connection, numbers: Iterable[int]) -> Fences:
    """Enough for a writer whose work a cycle in flight may overwrite without harm. That cycle goes on."""
    return dict(fetch(connection, _LOCK, {"numbers": list(numbers)}))
