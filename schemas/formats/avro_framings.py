"""Avro cache messages, in single-object encoding or in Confluent's framing."""

from collections.abc import Callable
from pathlib import Path

from schemas.errors import Unreadable
from schemas.messages import CacheMessage
from schemas.single_object import HEADER_BYTES, Codec

CONFLUENT_MAGIC = b"\0"
_CONFLUENT_HEADER_BYTES = 5


class AvroReader:
    def __init__(self, lookup_schema: Callable[[int], str] | None, schema_dir: Path | None) -> None:
        self._codec = Codec("cache_message", CacheMessage, schema_dir)
        self._lookup_schema = lookup_schema
        # A registered schema never changes, so its reader, or the reason it has none, is kept.
        # Two threads may both fill an entry, with the same result.
        self._registered: dict[int, Callable[[bytes], CacheMessage] | str] = {}

    def single_object(self, value: bytes) -> CacheMessage:
        if not self._codec.knows(value):
            raise Unreadable(
                f"Avro with the unknown schema fingerprint {value[2:HEADER_BYTES].hex()}; write with "
                "cache_message.avsc, or put the writer's .avsc file in the folder kafka.schema_dir"
            )
        return self._read(self._codec.decode, value)

    def confluent(self, value: bytes) -> CacheMessage:
        if len(value) <= _CONFLUENT_HEADER_BYTES:
            raise Unreadable("the record starts like Confluent's framing but has no body; check the producer")
        schema_id = int.from_bytes(value[1:_CONFLUENT_HEADER_BYTES])
        read = self._registered.get(schema_id) or self._register(schema_id)
        if isinstance(read, str):
            raise Unreadable(read)
        return self._read(read, value[_CONFLUENT_HEADER_BYTES:])

    def _register(self, schema_id: int) -> Callable[[bytes], CacheMessage] | str:
        if self._lookup_schema is None:
            raise Unreadable(f"the record names registry schema {schema_id}; set kafka.schema_registry_url")
        text = self._lookup_schema(schema_id)
        try:
            _, self._registered[schema_id] = self._codec.resolve(text)
        except Unreadable as error:
            self._registered[schema_id] = (
                f"registry schema {schema_id} cannot be read: {error}; "
                "write with cache_message.avsc, or for Debezium use JsonConverter"
            )
        return self._registered[schema_id]

    @staticmethod
    def _read(read: Callable[[bytes], CacheMessage], data: bytes) -> CacheMessage:
        try:
            return read(data)
        except Unreadable as error:
            raise Unreadable(f"{error}; check that the producer writes with the schema it names") from None
