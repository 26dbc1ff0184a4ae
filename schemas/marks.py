"""Marks, which tell a log from one that lost its tail and then gave the same offsets to other records."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple, Self
from zlib import crc32

from schemas.messages import Record


class Mark(NamedTuple):
    """The identity of a record that was read."""

    offset: int
    timestamp: int
    checksum: int

    @classmethod
    def of(cls, record: Record) -> Self:
        return cls(record.offset(), record.timestamp()[1], crc32(record.value() or b"", crc32(record.key() or b"")))

    @classmethod
    def parse(cls, text: str) -> Self | None:
        try:
            return cls(*map(int, text.split(":")))
        except (TypeError, ValueError):
            return None


def as_text(mark: Mark | None) -> str:
    return ":".join(map(str, mark or ()))


def last_before(records: Sequence[Record], offset: int) -> Mark | None:
    count = bisect_left(records, offset, key=lambda record: record.offset())
    return Mark.of(records[count - 1]) if count else None
