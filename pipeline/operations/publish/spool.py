"""Holds checked changes on disk, so that nothing is sent before the whole input has been read."""

from collections.abc import Iterator
from typing import IO

import msgspec

from schemas.errors import Refused
from schemas.messages import CacheMessage
from schemas.waiting import Key

CHANGES_PER_CHUNK = 5_000

_decode = msgspec.json.Decoder(list[CacheMessage]).decode


def count_changes(message: CacheMessage) -> int:
    """One for each id; a resync is one."""
    return len(message.ids) or 1


class KeySpool:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._chunk: list[CacheMessage] = []
        self._written = 0
        self.changes = 0
        self.types: set[str] = set()

    def add(self, message: CacheMessage) -> None:
        self._chunk.append(message)
        self.types.add(message.type)
        self.changes += count_changes(message)
        if self.changes - self._written >= CHANGES_PER_CHUNK:
            try:
                self._file.write(msgspec.json.encode(self._chunk) + b"\n")
                self._file.flush()
            except OSError as error:
                raise Refused(
                    f"cannot write a temporary file ({error.strerror}), so nothing was sent; "
                    "set TMPDIR to a folder with room"
                ) from None
            self._chunk, self._written = [], self.changes

    def chunks(self) -> Iterator[list[CacheMessage]]:
        self._file.seek(0)
        yield from map(_decode, self._file)
        if self._chunk:
            yield self._chunk

    def pages_of_keys(self) -> Iterator[list[Key]]:
        return ([(message.type, one) for message in chunk for one in message.ids] for chunk in self.chunks())
