"""Reads records of one change each a whole read at a time, without a Python call for each record.

Whatever is unusual gives None, and the read is then taken record by record, so nothing is refused here.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from operator import attrgetter
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta, Struct

from schemas.formats.checks import MAX_VERSION, MIN_VERSION
from schemas.limits import MAX_ID_CHARS
from schemas.messages import Group, Op

Kind = tuple[str, Op, bool]
"""A type, an op, and whether it is committed."""


class Columns(NamedTuple):
    kinds: Sequence[Kind]
    ids: Sequence[str]
    versions: Sequence[int | None]


class _OneChange(Struct, gc=False, forbid_unknown_fields=True):
    type: str
    id: int | str
    op: Literal["refresh", "create", "update", "delete"] = "refresh"
    version: Annotated[int, Meta(ge=MIN_VERSION, le=MAX_VERSION)] | None = None
    committed: bool = False


_decode = msgspec.json.Decoder(_OneChange).decode
_kind = attrgetter("type", "op", "committed")


def json_columns(values: Sequence[Any]) -> Columns | None:
    try:
        # So short a value cannot hold too long an id.
        if max(map(len, values)) > MAX_ID_CHARS:
            return None
        changes = list(map(_decode, values))
    except (TypeError, ValueError):
        return None
    ids = [f"{change.id}" for change in changes]
    return None if "\0" in "".join(ids) else Columns(_kinds(changes), ids, [change.version for change in changes])


def _kinds(changes: list[_OneChange]) -> list[Kind]:
    # Most reads are of one kind, and comparing costs a quarter of making a tuple.
    type_name, op, committed = first = _kind(changes[0])
    return [
        first if one.type == type_name and one.op == op and one.committed is committed else _kind(one)
        for one in changes
    ]


def grouped(columns: Columns, offsets: list[int], type_names: Collection[str]) -> list[Group] | None:
    """None unless every change is of one of these types."""
    kinds, ids, versions = columns
    if kinds.count(kinds[0]) == len(kinds):
        groups = [Group(*kinds[0], False, list(ids), list(versions), offsets)]
    else:
        groups = [
            Group(*kind, False, [ids[i] for i in at], [versions[i] for i in at], [offsets[i] for i in at])
            for kind, at in _places(kinds).items()
        ]
    return groups if all(group.type in type_names for group in groups) else None


def _places(kinds: Sequence[Kind]) -> dict[Kind, list[int]]:
    places = defaultdict(list)
    for at, kind in enumerate(kinds):
        places[kind].append(at)
    return places
