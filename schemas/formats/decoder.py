"""Tells the formats apart, record by record."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from schemas.errors import Unreadable
from schemas.formats import plain_json
from schemas.formats.avro_framings import CONFLUENT_MAGIC, AvroReader
from schemas.formats.avro_shortcut import AvroShortcut
from schemas.formats.checks import MAX_VERSION, MIN_VERSION, check_size, normalise
from schemas.formats.debezium import DebeziumReader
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


_OPENING_BRACE = ord("{")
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
        self._shortcut = AvroShortcut(types)
        self._debezium = DebeziumReader(self._types)

    def decode_all(self, records: Sequence[Record]) -> Decoded:
        """Raises only Outage, when the registry is down; call again with the same records.

        A record with no value is never rejected. If it is Debezium's tombstone for one of our objects
        it is a refresh; any other is skipped.
        """
        decoded = Decoded([], [], [])
        messages, offsets, plain_keyed = decoded.messages, decoded.offsets, self._plain_keyed
        one_avro_change = self._shortcut.one
        for record in records:
            value = record.value()
            # Shortcuts for one change, with the same results as `decode`. So short a value cannot
            # hold too long an id.
            if value and len(value) <= MAX_ID_CHARS:
                if value[0] == _OPENING_BRACE:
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
                elif (message := one_avro_change(value)) and message.type in plain_keyed:
                    messages.append(message)
                    offsets.append(record.offset())
                    continue
            try:
                found = self._tombstone(record) if value is None else self.decode(record.key(), value)
            except Unreadable as error:
                decoded.rejected.append((record, shorten(str(error))))
            else:
                messages += found
                offsets += [record.offset()] * len(found)
        return decoded

    def decode(self, key: bytes | None, value: bytes) -> list[CacheMessage]:
        """Raises Unreadable, or Outage when the registry is down."""
        if value.startswith(MARKER):
            check_size(value)
            return [normalise(self._shortcut.many(value) or self._avro.single_object(value), self._types)]
        if value.startswith(CONFLUENT_MAGIC):
            check_size(value)
            return [normalise(self._avro.confluent(value), self._types)]
        try:
            given = plain_json.parse(value)
        except Unreadable:
            changes = self._debezium.event(key, value)
            if changes is None:
                raise
            return changes
        return [plain_json.to_message(given, self._types)]

    def _tombstone(self, record: Record) -> list[CacheMessage]:
        # Kafka's records know their topic; one that is rebuilt from a dead letter need not.
        return self._debezium.tombstone(record.key(), record.topic() if hasattr(record, "topic") else None)
