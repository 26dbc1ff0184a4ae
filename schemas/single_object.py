"""Avro's single-object encoding: a marker, the fingerprint of the writer's schema, and the body."""

from collections.abc import Callable, Iterator
from importlib.resources import files
from importlib.resources.abc import Traversable
from io import BytesIO
from typing import Any, Generic, TypeVar

import avro.schema
import fastavro
import msgspec
from avro.compatibility import ReaderWriterCompatibilityChecker, SchemaCompatibilityType
from fastavro.schema import fingerprint, to_parsing_canonical_form
from msgspec.structs import asdict

from schemas.errors import Refused, Unreadable
from schemas.limits import MAX_NESTING
from schemas.messages import BatchMessage, CacheMessage, DeadLetter, Group, RetryMessage

MARKER = b"\xc3\x01"
HEADER_BYTES = 10

M = TypeVar("M")


def header_of(schema: Any) -> bytes:
    # fastavro makes the fingerprint: the reference library's is not canonical for logical types.
    return MARKER + bytes.fromhex(fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO"))


class Codec(Generic[M]):
    """One message type and its .avsc file. The reference library checks the schema; fastavro is the hot path.

    It also reads what was written with the schemas in `schemas/earlier/<name>/`, where a release
    that changes an .avsc file keeps the old one, and with those in `schema_dir`.
    """

    def __init__(self, name: str, message_type: type[M], schema_dir: Traversable | None = None) -> None:
        self.name = name
        self.reference = avro.schema.parse((files("schemas") / f"{name}.avsc").read_text("utf-8"))
        plain: Any = self.reference.to_json()
        self.schema = fastavro.parse_schema(plain)
        self.header = header_of(self.schema)
        self._message_type = message_type
        self._readers: dict[bytes, Callable[[bytes], M]] = {self.header: self._read}
        earlier = files("schemas") / "earlier" / name
        if earlier.is_dir():
            self._learn(earlier)
        if schema_dir is not None:
            self._learn(schema_dir)

    def encode(self, message: M) -> bytes:
        out = BytesIO()
        out.write(self.header)
        fastavro.schemaless_writer(out, self.schema, self._to_fields(message))
        return out.getvalue()

    def knows(self, value: bytes) -> bool:
        return value[:HEADER_BYTES] in self._readers

    def decode(self, value: bytes) -> M:
        read = self._readers.get(value[:HEADER_BYTES])
        if read is None:
            raise Unreadable(f"not a {self.name} of this release: it starts with {value[:HEADER_BYTES].hex(' ')}")
        return read(value[HEADER_BYTES:])

    def resolve(self, writer_text: str) -> tuple[bytes, Callable[[bytes], M]]:
        """A writer schema's header, and a reader of its bodies. Raises Unreadable if it cannot be read."""
        try:
            reference = avro.schema.parse(writer_text)
            _refuse_unbounded(reference)
            checker = ReaderWriterCompatibilityChecker()  # type: ignore[no-untyped-call]
            verdict = checker.get_compatibility(self.reference, reference)
            plain: Any = reference.to_json()
            # The canonical form has no logical types, whose conversion can fail on a value that Avro allows.
            writer = fastavro.parse_schema(msgspec.json.decode(to_parsing_canonical_form(plain)))
        except Unreadable:
            raise
        # Both libraries let TypeError, KeyError and the like escape from a malformed schema.
        except Exception as error:
            raise Unreadable(f"it is not an Avro schema: {error}") from None
        if verdict.compatibility is not SchemaCompatibilityType.compatible:
            kinds = ", ".join(sorted({kind.name.lower() for kind in verdict.incompatibilities}))
            raise Unreadable(
                f"it is not compatible with {self.name}.avsc ({kinds}: {'; '.join(sorted(verdict.messages))})"
            )
        header = header_of(writer)
        if header == self.header:
            return header, self._read
        return header, lambda body: self._read(body, writer)

    def _to_fields(self, message: M) -> Any:
        return msgspec.to_builtins(message, builtin_types=[bytes])

    def _from_fields(self, fields: Any) -> M:
        return msgspec.convert(fields, self._message_type, builtin_types=[bytes])

    def _learn(self, folder: Traversable) -> None:
        path = folder
        try:
            for path in sorted(folder.iterdir(), key=str):
                if path.name.endswith(".avsc"):
                    header, read = self.resolve(path.read_text("utf-8-sig"))
                    self._readers[header] = read
        except (OSError, UnicodeDecodeError, Unreadable) as error:
            raise Refused(f"cannot take writer schemas from {path}: {error}; correct or remove it") from None

    def _read(self, body: bytes, writer: Any = None) -> M:
        try:
            stream = BytesIO(body)
            # Another writer's body is only measured here, so the text of a field that we lack may be anything.
            errors = "strict" if writer is None else "ignore"
            fields = fastavro.schemaless_reader(stream, writer or self.schema, handle_unicode_errors=errors)
            if stream.tell() != len(body):
                raise ValueError("there are bytes after its end")
            # Only now that the body is known to be whole: fastavro skips the fields that we lack
            # without noticing the end of the data, so a false count would keep it busy for ever.
            if writer is not None:
                fields = fastavro.schemaless_reader(BytesIO(body), writer, self.schema)
            return self._from_fields(fields)
        # fastavro has no error type of its own for a damaged body.
        except Exception as error:
            raise Unreadable(f"a damaged {self.name}: {error!r}") from None


class _BatchCodec(Codec[BatchMessage]):
    """A group's three columns travel as JSON text."""

    _encode = msgspec.json.Encoder().encode
    _ids = msgspec.json.Decoder(list[str]).decode
    _versions = msgspec.json.Decoder(list[int | None]).decode
    _offsets = msgspec.json.Decoder(list[int]).decode

    def _to_fields(self, message: BatchMessage) -> Any:
        groups = list(map(asdict, message.groups))
        for group in groups:
            group.update({name: self._encode(group[name]).decode() for name in ("ids", "versions", "offsets")})
        return asdict(message) | {"groups": groups}

    def _from_fields(self, fields: Any) -> BatchMessage:
        for group in fields["groups"]:
            ids, versions, offsets = group["ids"], group["versions"], group["offsets"]
            group.update(ids=self._ids(ids), versions=self._versions(versions), offsets=self._offsets(offsets))
            if len(group["offsets"]) != len(group["ids"]) or len(group["versions"]) not in (0, len(group["ids"])):
                raise ValueError("its columns differ in length")
        return BatchMessage(**fields | {"groups": [Group(**group) for group in fields["groups"]]})


def _parts(schema: avro.schema.Schema) -> Iterator[avro.schema.Schema]:
    match schema:
        case avro.schema.RecordSchema():
            yield from (field.type for field in schema.fields)
        case avro.schema.UnionSchema():
            yield from schema.schemas
        case avro.schema.ArraySchema():
            yield schema.items
        case avro.schema.MapSchema():
            yield schema.values


def _takes_no_bytes(schema: avro.schema.Schema) -> bool:
    if isinstance(schema, avro.schema.RecordSchema):
        return all(map(_takes_no_bytes, _parts(schema)))
    return schema.type == "null" or (isinstance(schema, avro.schema.FixedSchema) and schema.size == 0)


def _refuse_unbounded(schema: avro.schema.Schema) -> None:
    """Refuse a schema under which a short body could take any amount of stack, time or memory."""
    levels = [[schema]]
    while levels[-1]:
        if len(levels) > MAX_NESTING:
            raise Unreadable(f"it is recursive, or nested more than {MAX_NESTING} deep")
        levels.append(list({id(part): part for whole in levels[-1] for part in _parts(whole)}.values()))
    for level in levels:
        if any(isinstance(part, avro.schema.ArraySchema) and _takes_no_bytes(part.items) for part in level):
            raise Unreadable("it has an array whose items take no bytes")


CACHE_MESSAGE = Codec("cache_message", CacheMessage)
BATCH_MESSAGE = _BatchCodec("batch_message", BatchMessage)
RETRY_MESSAGE = Codec("retry_message", RetryMessage)
DEAD_LETTER = Codec("dead_letter", DeadLetter)
