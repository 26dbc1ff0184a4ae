"""Avro's single-object encoding: a marker, the fingerprint of the writer's schema, and the body."""

from importlib.resources import files
from io import BytesIO
from typing import Any, Generic, TypeVar

import avro.schema
import fastavro
import msgspec
from fastavro.schema import fingerprint, to_parsing_canonical_form

from schemas.errors import Unreadable
from schemas.messages import BatchMessage, CacheMessage, DeadLetter, RetryMessage

MARKER = b"\xc3\x01"
HEADER_BYTES = 10

M = TypeVar("M")


def header_of(schema: Any) -> bytes:
    # fastavro makes the fingerprint: the reference library's is not canonical for logical types.
    return MARKER + bytes.fromhex(fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO"))


class Codec(Generic[M]):
    """One message type and its .avsc file. The reference library checks the schema; fastavro is the hot path."""

    def __init__(self, name: str, message_type: type[M]) -> None:
        self.name = name
        self.reference = avro.schema.parse((files("schemas") / f"{name}.avsc").read_text("utf-8"))
        plain: Any = self.reference.to_json()
        self.schema = fastavro.parse_schema(plain)
        self.header = header_of(self.schema)
        self._message_type = message_type

    def encode(self, message: M) -> bytes:
        out = BytesIO()
        out.write(self.header)
        fastavro.schemaless_writer(out, self.schema, msgspec.to_builtins(message, builtin_types=[bytes]))
        return out.getvalue()

    def decode(self, value: bytes) -> M:
        if not value.startswith(self.header):
            raise Unreadable(
                f"not a {self.name} of this release: it starts with {value[:HEADER_BYTES].hex(' ')}"
            )
        try:
            fields = fastavro.schemaless_reader(BytesIO(value[HEADER_BYTES:]), self.schema)
            return msgspec.convert(fields, self._message_type, builtin_types=[bytes])
        # fastavro has no error type of its own for a damaged body.
        except Exception as error:
            raise Unreadable(f"a damaged {self.name}: {error!r}") from None


CACHE_MESSAGE = Codec("cache_message", CacheMessage)
BATCH_MESSAGE = Codec("batch_message", BatchMessage)
RETRY_MESSAGE = Codec("retry_message", RetryMessage)
DEAD_LETTER = Codec("dead_letter", DeadLetter)
