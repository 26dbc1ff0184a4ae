"""Avro cache messages, in single-object encoding or in Confluent's framings."""

from collections.abc import Callable
from pathlib import Path
from uuid import UUID

import msgspec

from schemas.errors import Unreadable
from schemas.messages import CacheMessage, Record, header
from schemas.single_object import HEADER_BYTES, Codec

SchemaId = int | UUID
SchemaLookup = Callable[[SchemaId], str]

# A frame is a magic byte, and then the schema's number or its GUID.
_FRAME_BYTES = {b"\0": 5, b"\1": 17}
CONFLUENT_MAGICS = tuple(_FRAME_BYTES)
_FRAME_HEADER = "__value_schema_id"
_MAX_SCHEMA_NUMBER = 2**31 - 1

_decode_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def framed_value(record: Record) -> bytes | None:
    """The value, behind the frame that a header holds for it. So it stands alone, also in a dead letter."""
    value = record.value()
    if value is None or not (frame := header(record, _FRAME_HEADER)):
        return value
    # The serializer for JSON Schema sets the header too, and JSON needs no schema.
    if len(frame) != _FRAME_BYTES.get(frame[:1]) or value.startswith(frame) or _is_json_object(value):
        return value
    return frame + value


def _is_json_object(value: bytes) -> bool:
    try:
        _decode_object(value)
    except (ValueError, RecursionError):
        return False
    return True


class AvroReader:
    def __init__(self, lookup_schema: SchemaLookup | None, schema_dir: Path | None) -> None:
        self._codec = Codec("cache_message", CacheMessage, schema_dir)
        self._lookup_schema = lookup_schema
        # A registered schema never changes, so its reader, or the reason it has none, is kept.
        # Two threads may both fill an entry, with the same result.
        self._registered: dict[bytes, Callable[[bytes], CacheMessage] | str] = {}

    def single_object(self, value: bytes) -> CacheMessage:
        if not self._codec.knows(value):
            raise Unreadable(
                f"Avro with the unknown schema fingerprint {value[2:HEADER_BYTES].hex()}; write with "
                "cache_message.avsc, or put the writer's .avsc file in the folder kafka.schema_dir"
            )
        return self._read(self._codec.decode, value)

    def confluent(self, value: bytes) -> CacheMessage:
        size = _FRAME_BYTES[value[:1]]
        frame, body = value[:size], value[size:]
        if not body:
            raise Unreadable("the record starts like Confluent's framing but has no body; check the producer")
        read = self._registered.get(frame) or self._register(frame)
        if isinstance(read, str):
            raise Unreadable(read)
        return self._read(read, body)

    def _register(self, frame: bytes) -> Callable[[bytes], CacheMessage] | str:
        schema_id = _schema_id(frame)
        if self._lookup_schema is None:
            raise Unreadable(f"the record names registry schema {schema_id}; set kafka.schema_registry_url")
        text = self._lookup_schema(schema_id)
        try:
            _, self._registered[frame] = self._codec.resolve(text)
        except Unreadable as error:
            self._registered[frame] = (
                f"registry schema {schema_id} cannot be read: {error}; "
                "write with cache_message.avsc, or for Debezium use JsonConverter"
            )
        return self._registered[frame]

    @staticmethod
    def _read(read: Callable[[bytes], CacheMessage], data: bytes) -> CacheMessage:
        try:
            return read(data)
        except Unreadable as error:
            raise Unreadable(f"{error}; check that the producer writes with the schema it names") from None


def _schema_id(frame: bytes) -> SchemaId:
    if frame[0]:
        return UUID(bytes=frame[1:])
    if (number := int.from_bytes(frame[1:])) > _MAX_SCHEMA_NUMBER:
        raise Unreadable(
            f"the record starts like Confluent's framing, but no registry has a schema id as high as {number}; "
            "check the producer's serializer"
        )
    return number
