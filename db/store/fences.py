"""Each partition's random stamp, which lets the later of two looks win.

Whoever changes a partition's objects, waiting changes or position replaces its stamp first, in the same
transaction. That also takes the partition's row lock, always in the same order, so writers cannot deadlock.
An alarm, or the erasure of a column, makes no look the older one, so it takes the lock and leaves the stamp.
"""

import secrets
from collections.abc import Iterable

from sqlalchemy import Connection, bindparam, select, update

from db.store.tables import partitions
from schemas.errors import Conflict

Stamps = dict[int, int]

_SET = update(partitions).where(partitions.c.part == bindparam("number")).values(stamp=bindparam("new"))
_COMPARE_AND_SET = _SET.where(partitions.c.stamp == bindparam("old"))


def new_stamp() -> int:
    # Random, not counted: after a restore, a counter would come round to a frozen worker's value again.
    return secrets.randbits(63)


def read_stamps(connection: Connection) -> Stamps:
    return dict(connection.execute(select(partitions.c.part, partitions.c.stamp)).all())


def swap_stamps(connection: Connection, stamps: Stamps) -> Stamps:
    """For a writer that has looked at the source. Raises Conflict if anyone wrote since it read `stamps`."""
    swapped = {}
    for number, old in sorted(stamps.items()):
        swapped[number] = new_stamp()
        if not connection.execute(_COMPARE_AND_SET, {"number": number, "old": old, "new": swapped[number]}).rowcount:
            raise Conflict(f"partition {number} was written since its stamp was read")
    return swapped


def take_stamps(connection: Connection) -> None:
    """For a writer that relies on nothing read before this transaction. Turns in flight start again."""
    for number in sorted(read_stamps(connection)):
        connection.execute(_SET, {"number": number, "new": new_stamp()})


def lock_partitions(connection: Connection, numbers: Iterable[int]) -> None:
    """For a writer whose work a turn in flight may overwrite without harm. That turn goes on."""
    for number in sorted(numbers):
        connection.execute(select(partitions.c.part).where(partitions.c.part == number).with_for_update())
