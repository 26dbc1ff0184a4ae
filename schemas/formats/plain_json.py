"""Restock's own JSON form of a cache message."""

from collections.abc import Mapping
from itertools import accumulate

import msgspec
from msgspec import Struct

from schemas.errors import Unreadable
from schemas.formats.checks import check_count, check_size, normalise
from schemas.formats.known import KnownType
from schemas.keys import join_id
from schemas.limits import MAX_NESTING
from schemas.messages import CacheMessage, Op

Id = int | str | list[int | str]

EXAMPLE = '{"type": "track", "id": 42, "op": "update"}'

_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))


class JsonMessage(Struct, gc=False, omit_defaults=True):
    type: str
    id: Id | None = None
    ids: list[Id] | None = None
    op: Op | None = None
    version: int | None = None
    versions: list[int | None] | None = None
    committed: bool | None = None


_decode = msgspec.json.Decoder(JsonMessage).decode


def parse(value: bytes) -> JsonMessage:
    check_limits(value)
    try:
        return _decode(value)
    except ValueError as error:
        raise not_a_message(error) from None


def check_limits(value: bytes) -> None:
    check_size(value)
    if _too_deep(value):
        raise Unreadable(f"the JSON is nested more than {MAX_NESTING} deep; send only a type and ids")


def not_a_message(error: ValueError) -> Unreadable:
    ops = " (create, update, delete, refresh or resync)" if str(error).endswith("`$.op`") else ""
    return Unreadable(f"not a cache message: {error}{ops}; one looks like {EXAMPLE}")


def to_message(given: JsonMessage, types: Mapping[str, KnownType]) -> CacheMessage:
    if given.id is not None and (given.ids is not None or given.versions is not None):
        raise Unreadable("`id` goes with `version`, and `ids` with `versions`; give one pair or the other")
    if given.ids is not None and given.version is not None:
        raise Unreadable("`ids` goes with `versions`, one for each id; replace `version`")
    ids = (given.ids or []) if given.id is None else [given.id]
    check_count(len(ids))
    known = types.get(given.type)
    width = len(known.key) if known and known.key else None
    message = CacheMessage(
        given.type,
        given.op or "refresh",
        [_joined(each, width) if isinstance(each, list) else f"{each}" for each in ids],
        (given.versions or []) if given.version is None else [given.version],
        bool(given.committed),
    )
    return normalise(message, types)


def _joined(parts: list[int | str], width: int | None) -> str:
    if not parts or (width and len(parts) != width):
        raise Unreadable(f"an id has {len(parts)} parts; give one for each column of the key ({width or 'at least 1'})")
    # Joining would hide it in an escape.
    if any(isinstance(part, str) and "\0" in part for part in parts):
        return "\0"
    return join_id(parts)


def _too_deep(value: bytes) -> bool:
    if value.count(b"[") + value.count(b"{") <= MAX_NESTING:
        return False
    marks = value.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_STEPS, _NOT_STRUCTURE)
    outside_strings = b"".join(marks.split(b'"')[::2])
    return max(accumulate(memoryview(outside_strings).cast("b")), default=0) > MAX_NESTING
