"""What the resolver leaves to each replica: rows that reach many objects, or that the source does not show yet."""

from collections.abc import Iterator
from typing import Literal, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from schemas.limits import MAX_RECORD_BYTES
from schemas.rows import ChangedRows

T = TypeVar("T")

Values = tuple[str | None, ...]

ANY_TYPE = "*"
"""In place of a fan-out's type, where the batcher could not know which types read the table."""

FanOutState = Literal["running", "waiting", "parked", "repeat"]
"""It has objects to refresh; it waits for rows to show, or only watches for them; it is a precaution."""


class PathValues(Struct, omit_defaults=True):
    """Values of changed rows, to be followed along one path to the objects."""

    path: str
    values: list[Values]
    # They are the rows' keys, because the joining columns are not known.
    by_key: bool = False


class Comparison(Struct, omit_defaults=True):
    """Of a whole type, because nothing says which objects the changed rows reach."""

    reason: str
    # A whole table has changed, as by TRUNCATE, so it may delete most of the type.
    is_announced: bool = False
    committed: bool = True


class FanOut(Struct, omit_defaults=True):
    type: str
    table: str
    # The first is the one being paged through.
    joins: list[PathValues] = []
    # To be followed once the source shows them.
    unshown: list[ChangedRows] = []
    # With this, the order has nothing else.
    comparison: Comparison | None = None
    # Above 0, the rows have been followed once, and nothing could tell if the snapshot had their change.
    repeat_after_ms: int = 0


class StoredFanOut(Struct):
    order: FanOut
    state: FanOutState
    since: int
    due_at: int
    seq: int = 0
    # How far the first join has come.
    resume_at: str | None = None
    # The objects handed to their owners so far, and the serial after the last of those refreshes.
    objects: int = 0
    refreshes_end: int = 0


def in_parts(order: FanOut) -> Iterator[FanOut]:
    """Each fits in a record."""
    if len(msgspec.json.encode(order)) <= MAX_RECORD_BYTES // 2:
        yield order
        return
    parts = [replace(order, joins=[join], unshown=[]) for join in order.joins]
    if len(order.joins) == 1 and not order.unshown:
        halves = _halves(order.joins[0].values)
        parts = [replace(order, joins=[replace(order.joins[0], values=values)]) for values in halves]
    elif len(order.unshown) == 1 and not order.joins:
        [change] = order.unshown
        pairs = zip(_halves(change.rows), _halves(change.before), strict=True)
        parts = [replace(order, unshown=[replace(change, rows=rows, before=before)]) for rows, before in pairs]
    else:
        parts += [replace(order, joins=[], unshown=half) for half in _halves(order.unshown) if half]
    for part in parts:
        yield from [part] if part == order else in_parts(part)


def _halves(items: list[T]) -> tuple[list[T], list[T]]:
    return items[: len(items) // 2], items[len(items) // 2 :]
