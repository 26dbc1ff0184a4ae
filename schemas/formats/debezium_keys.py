"""Key columns out of Debezium's JSON, as the texts that ids are made of."""

from base64 import b64decode
from datetime import datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Raw, Struct

from schemas.errors import Unreadable
from schemas.limits import MAX_ID_CHARS

# What stands for a large value that an update left unchanged, in a text and in a binary column.
PLACEHOLDERS = ("__debezium_unavailable_value", "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==")

_EPOCH = datetime(1970, 1, 1)
_MICROSECONDS = {"": (1000, 1), "Micro": (1, 1), "Nano": (1, 1000)}


class Field(Struct):
    """A node of a Kafka Connect schema."""

    field: str = ""
    name: str | None = None
    parameters: dict[str, str] = {}
    default: Any = None
    fields: list["Field"] = []


class Row(Struct):
    """Columns, not yet decoded, and their schemas if the envelope gave them."""

    values: dict[str, Raw]
    schemas: dict[str, Field]
    # The BIGINT UNSIGNED columns, in lower case. Debezium sends their upper half as negative numbers.
    unsigned: frozenset[str] = frozenset()

    def spelling(self, column: str) -> str | None:
        if column in self.values:
            return column
        return next((name for name in self.values if name.lower() == column.lower()), None)

    def value(self, column: str) -> Any:
        return _decode_value(self.values[column])

    def is_filler(self, column: str) -> bool:
        """Whether this may be what Debezium puts for an old value that the database did not log."""
        value = self.value(column)
        if not value or (column in self.schemas and value == self.schemas[column].default):
            return True
        # Zero, or the epoch.
        return not (self.text(column) or "").removeprefix("1970-01-01").strip("0.:-TZ")

    def text(self, column: str) -> str | None:
        """None for NULL."""
        value = self.value(column)
        if type(value) is int and value < 0 and column.lower() in self.unsigned:
            value += 2**64
        try:
            return None if value is None else _text(value, self.schemas.get(column) or Field())
        except (ValueError, TypeError, LookupError, ArithmeticError):
            raise Unreadable(
                f"the value of the key column {column[:64]!r} cannot be made into an id; "
                "give the type a `key` of integer, text, UUID, decimal, date or time columns"
            ) from None


# A float's digits are kept as they were written.
_decode_value = msgspec.json.Decoder(float_hook=str).decode
_decode_schema = msgspec.json.Decoder(Field | None).decode


@lru_cache(maxsize=256)
def read_schema(text: bytes) -> tuple[str, dict[str, Field]]:
    """The name of a key's or an event's schema, and the schemas of the table's columns in it."""
    schema = _decode_schema(text) or Field()
    name = schema.name or ""
    row = next((field for field in schema.fields if field.field == "after" and field.fields), schema)
    return name, {field.field: field for field in row.fields}


def _text(value: Any, schema: Field) -> str:
    logical = (schema.name or "").rpartition(".")[2]
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, dict):
        # NUMERIC with no declared scale is told by its form, with or without the envelope.
        return _decimal(value["value"], value["scale"])
    if isinstance(value, int):
        return _time(value, logical) if logical.endswith(("Date", "Time", "Timestamp")) else str(value)
    if not isinstance(value, str):
        raise TypeError
    # With decimal.format=NUMERIC it is a number, and base64 has no point.
    if logical == "Decimal" and "." not in value:
        return _decimal(value, int(schema.parameters["scale"]))
    # time.precision.mode=isostring marks even a date as UTC.
    if logical.startswith("Iso"):
        return value.removesuffix("Z")
    return value


def _decimal(unscaled: str, scale: int) -> str:
    if len(unscaled) > MAX_ID_CHARS or abs(scale) > MAX_ID_CHARS:
        raise ValueError
    return f"{Decimal(f'{int.from_bytes(b64decode(unscaled, validate=True), signed=True)}E{-scale}'):f}"


def _time(count: int, logical: str) -> str:
    if logical == "Date":
        return (_EPOCH + timedelta(days=count)).date().isoformat()
    times, over = _MICROSECONDS[logical.partition("Time")[0]]
    moment = _EPOCH + timedelta(microseconds=count * times // over)
    return moment.isoformat() if logical.endswith("Timestamp") else moment.time().isoformat()
