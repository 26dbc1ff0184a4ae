"""Each partition's random fence, which lets the later of two loads win.

Whoever changes a partition's objects, waiting changes or position replaces its fence first, in the same
transaction. That also takes the partition's row lock, always in the same order, so writers cannot deadlock.
A retry record, or the erasure of a column, makes no load the older one, so it takes the lock and leaves the fence.
"""

import secrets
from collections.abc import Iterable

from sqlalchemy import Connection, bindparam, select, update

from db.store.tables import partitions
from schemas.errors import Conflict

Fences = dict[int, int]

_SET = update(partitions).where(partitions.c.part == bindparam("number")).values(stamp=bindparam("new"))
_COMPARE_AND_SET = _SET.where(partitions.c.stamp == bindparam("old"))


def new_fence() -> int:
    # Random, not counted: after a restore, a counter would come round to a frozen worker's value again.
    return secrets.randbits(63)


def read_fences(connection: Connection) -> Fences:
    return dict(connection.execute(select(partitions.c.part, partitions.c.stamp)).all())


def swap_fences(connection: Connection, fences: Fences) -> Fences:
    """For a writer that has loaded from the source. Raises Conflict if anyone wrote since it read `fences`."""
    swapped = {}
    for number, old in sorted(fences.items()):
        swapped[number] = new_fence()
        if not connection.execute(_COMPARE_AND_SET, {"number": number, "old": old, "new": swapped[number]}).rowcount:
            raise Conflict(f"partition {number} was written since its stamp was read")
    return swapped


def take_fences(connection: Connection) -> None:
    """For a writer that relies on nothing read before this transaction. Cycles in flight start again."""
    for number in sorted(read_fences(connection)):
        connection.execute(_SET, {"number": number, "new": new_fence()})


def lock_partitions(connection: Connection, numbers: Iterable[int]) -> None:
    """For a writer whose work a cycle in flight may overwrite without harm. That cycle goes on."""
    for number in sorted(numbers):
        connection.execute(select(partitions.c.part).where(partitions.c.part == number).with_for_update())
