"""Reads records of cache_message.avsc that hold one change each, seven times faster than fastavro can.

Whatever is unusual gives None and goes to fastavro, so nothing is refused here. The tests hold the
two to the same results.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Any, get_args

from schemas.formats.single_changes import Columns
from schemas.messages import CacheMessage, Op
from schemas.single_object import CACHE_MESSAGE, HEADER_BYTES

# After the type and the op, an array is a count, its items and a zero. Numbers are zigzag varints,
# so a small count or length n is the one byte 2n.
_VARINT = rb"[\x80-\xff]{0,8}[\0-\x7f]"
_HEAD = rb"(.{%d}[\0-\x7f][a-z0-9_]++[\0\x02\x04\x06])" % HEADER_BYTES
_ONE = re.compile(_HEAD + rb"\x02([\x02-\x7e])([^\0]++)\0(?:\x02\x02(%s))?\0([\0\x01])" % _VARINT, re.DOTALL)

_groups: Any = re.Match.groups

_DOUBLED = bytes(min(2 * n, 255) for n in range(256))


class AvroShortcut:
    def __init__(self, type_names: Iterable[str]) -> None:
        # An empty message ends with three bytes: no ids, no versions, not committed.
        self._heads: dict[bytes, tuple[str, Op]] = {
            CACHE_MESSAGE.encode(CacheMessage(name, op))[:-3]: (name, op) for name in type_names for op in get_args(Op)
        }

    def singles(self, values: Sequence[Any]) -> Columns | None:
        """Changes to one object each: of a known type, not a resync, with a short id that has no NUL."""
        try:
            # A value of None and a failed match both raise TypeError.
            heads, sizes, texts, versions, flags = zip(*map(_groups, map(_ONE.fullmatch, values)), strict=True)
            ids = b"\0".join(texts).decode("ascii").split("\0")
            kind_of = {(head, flag): (*self._heads[head], flag == b"\1") for head in set(heads) for flag in set(flags)}
            if bytes(map(len, ids)).translate(_DOUBLED) != b"".join(sizes):
                return None
        except (TypeError, KeyError, ValueError):
            return None
        numbers = {varint: _number(varint) if varint else None for varint in set(versions)}
        kinds = list(map(kind_of.__getitem__, zip(heads, flags, strict=True)))
        return Columns(kinds, ids, list(map(numbers.__getitem__, versions)))


def _number(varint: bytes) -> int:
    zigzag = 0
    for byte in reversed(varint):
        zigzag = zigzag << 7 | byte & 0x7F
    return zigzag >> 1 ^ -(zigzag & 1)
