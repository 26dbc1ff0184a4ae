"""Tells the formats apart, record by record."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from schemas.errors import Unreadable
from schemas.formats import plain_json
from schemas.formats.avro_framings import CONFLUENT_MAGIC, AvroReader
from schemas.formats.checks import MAX_VERSION, MIN_VERSION, normalise
from schemas.formats.known import KnownType
from schemas.limits import MAX_ID_CHARS, shorten
from schemas.messages import CacheMessage, Record
from schemas.single_object import MARKER


class Decoded(Struct):
    """One read. `offsets` is in step with `messages`; a record may give several messages or none."""

    messages: list[CacheMessage]
    offsets: list[int]
    rejected: list[tuple[Record, str]]


class _OneChange(Struct, gc=False, forbid_unknown_fields=True):
    """The commonest JSON message, in a form that needs almost no further check."""

    type: str
    id: int | str
    op: Literal["refresh", "create", "update", "delete"] = "refresh"
    version: Annotated[int, Meta(ge=MIN_VERSION, le=MAX_VERSION)] | None = None
    committed: bool = False


_decode_one_change = msgspec.json.Decoder(_OneChange).decode


class CacheDecoder:
    """Turns records into normalised messages. Thread-safe.

    A normalised message has a known type, ids as `schemas.keys` spells them (none for a resync),
    and either no versions or one for each id.

    `lookup_schema` gives a registry's schema by id, and may block. `schema_dir` holds .avsc files of
    other writers in single-object encoding; one that cannot be used raises Refused.
    """

    def __init__(
        self,
        types: Mapping[str, KnownType],
        lookup_schema: Callable[[int], str] | None = None,
        schema_dir: Path | None = None,
    ) -> None:
        self._types = dict(types)
        self._plain_keyed = {name for name, known in types.items() if not known.key or len(known.key) == 1}
        self._avro = AvroReader(lookup_schema, schema_dir)

    def decode_all(self, records: Sequence[Record]) -> Decoded:
        """Raises only Outage, when the registry is down; call again with the same records.

        A record with no value is skipped: it is there for Kafka's compaction, and announces nothing.
        """
        decoded = Decoded([], [], [])
        messages, offsets, plain_keyed = decoded.messages, decoded.offsets, self._plain_keyed
        for record in records:
            value = record.value()
            if value is None:
                continue
            # A shortcut, with the same result as `decode`. So short a value cannot hold too long an id.
            if 0 < len(value) <= MAX_ID_CHARS and value[0] == 0x7B:
                try:
                    one = _decode_one_change(value)
                except ValueError:
                    pass
                else:
                    text = f"{one.id}"
                    if one.type in plain_keyed and "\0" not in text:
                        versions: list[int | None] = [] if one.version is None else [one.version]
                        messages.append(CacheMessage(one.type, one.op, [text], versions, one.committed))
                        offsets.append(record.offset())
                        continue
            try:
                for message in self.decode(record.key(), value):
                    messages.append(message)
                    offsets.append(record.offset())
            except Unreadable as error:
                decoded.rejected.append((record, shorten(str(error))))
        return decoded

    def decode(self, key: bytes | None, value: bytes) -> list[CacheMessage]:
        """Raises Unreadable, or Outage when the registry is down."""
        if value.startswith(MARKER):
            return [normalise(self._avro.single_object(value), self._types)]
        if value.startswith(CONFLUENT_MAGIC):
            return [normalise(self._avro.confluent(value), self._types)]
        return [plain_json.to_message(plain_json.parse(value), self._types)]
