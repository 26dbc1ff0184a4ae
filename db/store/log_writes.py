"""Appending to the change log, and starting it afresh. The caller holds the locks of the partitions concerned.

A sequence is the time in microseconds, or one more than the store's highest if that is later. So sequences rise across
a restore and into a new store, and a restored store does not use one again. Each record names the one before it,
which shows a reader any break.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, bindparam, func, select, update

from db.store.fences import lock_partitions, read_fences
from db.store.prepared import execute, fetch
from db.store.tables import partitions
from schemas.clock import now_ms
from schemas.placement import partitions_of

# Of the record that a new store begins with. While it is there, the log tells of every object that the store has held.
NO_PREVIOUS = 0

# Types, each with ids.
Changed = Iterable[tuple[str, Sequence[str]]]
# By partition and type, every id that the writer has loaded.
Placed = Mapping[int, Mapping[str, Collection[str]]]

_SEQUENCES = select(partitions.c.part, partitions.c.sequence)
_ADVANCE = (
    update(partitions)
    .where(partitions.c.part.in_(bindparam("numbers", expanding=True)))
    .values(sequence=bindparam("new"))
)
_INSERT = "INSERT INTO restock_changes (part, sequence, previous, written_at, size, ids) VALUES "
_json = msgspec.json.Encoder().encode


class Appended(NamedTuple):
    """The records of one transaction."""

    sequence: int
    # By partition: the sequence before it, and the record's ids by type.
    previous: dict[int, int]
    ids: dict[int, dict[str, list[str]]]


def log_changes(connection: Connection, changed: Changed) -> None:
    appended = append_records(connection, changed)
    move_ends(connection, appended.sequence, appended.previous)


def move_ends(connection: Connection, sequence: int, numbers: Collection[int]) -> None:
    if numbers:
        execute(connection, _ADVANCE, {"numbers": list(numbers), "new": sequence})


def append_records(connection: Connection, changed: Changed, known: Placed | None = None) -> Appended:
    """One to each partition that has any of these objects. The caller then moves those partitions' ends."""
    if not (changed := [(type_name, ids) for type_name, ids in changed if ids]):
        return Appended(0, {}, {})
    ends = dict(fetch(connection, _SEQUENCES))
    records: dict[int, dict[str, list[str]]] = defaultdict(dict)
    of_type: dict[str, list[str]] = defaultdict(list)
    for type_name, ids in changed:
        of_type[type_name] += ids
    for type_name, ids in of_type.items():
        for partition, some in _by_partition(type_name, ids, len(ends), known or {}):
            if some:
                records[partition][type_name] = list(some)
    sequence, now = _next_sequence(max(ends.values())), now_ms()
    _insert(
        connection,
        [
            (partition, sequence, ends[partition], now, sum(map(len, ids.values())), _json(ids).decode())
            for partition, ids in records.items()
        ],
    )
    return Appended(sequence, {partition: ends[partition] for partition in records}, records)


def start_epoch(connection: Connection, above: int = 0) -> int:
    """Make every reader start again, because objects have changed and the log does not say which."""
    lock_partitions(connection, read_fences(connection))
    epoch = _next_sequence(max(above, connection.scalar(select(func.max(partitions.c.sequence))) or 0))
    connection.execute(update(partitions).values(epoch=epoch, sequence=epoch, logged_stamp=partitions.c.stamp))
    return epoch


def start_log(connection: Connection) -> None:
    """For a new store."""
    _insert(connection, [(0, start_epoch(connection), NO_PREVIOUS, now_ms(), 0, "{}")])


def _by_partition(
    type_name: str, ids: Sequence[str], count: int, known: Placed
) -> Iterable[tuple[int, Collection[str]]]:
    """Hashing is most of what the log costs, and is not needed if all that were loaded have changed."""
    asked = [(number, types[type_name]) for number, types in known.items() if type_name in types]
    if sum(len(some) for _, some in asked) == len(ids):
        return asked
    placed: list[list[str]] = [[] for _ in range(count)]
    for partition, object_id in zip(partitions_of(type_name, ids, count), ids, strict=True):
        placed[partition].append(object_id)
    return enumerate(placed)


def _next_sequence(highest: int) -> int:
    return max(highest + 1, time.time_ns() // 1000)


def _insert(connection: Connection, rows: list[tuple[int, int, int, int, int, str]]) -> None:
    row = "(?,?,?,?,?,?)" if connection.dialect.name == "sqlite" else "(%s,%s,%s,%s,%s,%s)"
    cursor = connection.connection.cursor()
    if connection.dialect.name == "mysql":
        # PyMySQL folds these rows into statements that fit a packet.
        cursor.executemany(_INSERT + row, rows)
    else:
        # One statement: a worker frozen within psycopg's executemany would keep its locks.
        cursor.execute(_INSERT + ",".join([row] * len(rows)), tuple(value for one in rows for value in one))
