"""Reads the usual layouts of cache_message.avsc several times faster than fastavro can.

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
_MANY = re.compile(_HEAD + rb"(%s)([^\0]++)\0\0([\0\x01])" % _VARINT, re.DOTALL)

_groups: Any = re.Match.groups

_CONTROLS_TO_NUL = bytes(32) + bytes(range(32, 256))
_NOT_CONTROLS = bytes(range(32, 256))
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

    def many(self, value: bytes) -> CacheMessage | None:
        """Changes without versions, whose ids are all short or all of one length."""
        if not (match := _MANY.fullmatch(value)):
            return None
        head, count, items, committed = match.groups()
        known = self._heads.get(head)
        ids = _texts(items) if known and items.isascii() else None
        if known is None or ids is None or len(ids) != _number(count):
            return None
        return CacheMessage(known[0], known[1], ids, [], committed == b"\1")


def _number(varint: bytes) -> int:
    zigzag = 0
    for byte in reversed(varint):
        zigzag = zigzag << 7 | byte & 0x7F
    return zigzag >> 1 ^ -(zigzag & 1)


def _texts(items: bytes) -> list[str] | None:
    step = items[0] // 2 + 1
    if items[0] % 2 == 0 and items[::step] == items[:1] * (len(items) // step):
        parted = bytearray(items)
        parted[::step] = bytes(len(items) // step)
        return parted[1:].decode().split("\0")
    # The length of a text under 16 bytes is a control character: split there, then check every length.
    before_first, *ids = items.translate(_CONTROLS_TO_NUL).decode().split("\0")
    try:
        lengths = bytes(map(len, ids)).translate(_DOUBLED)
    except ValueError:
        return None
    return ids if not before_first and lengths == items.translate(None, _NOT_CONTROLS) else None
