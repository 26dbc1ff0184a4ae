"""Conversions that several databases share. Each takes a whole column, and is cheap if little needs doing."""

import base64
import math
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec

from db.source.session import Convert

_NON_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


def each(convert: Callable[[Any], Any]) -> Convert:
    return lambda values: [None if value is None else convert(value) for value in values]


def name_non_finite(value: Any) -> Any:
    return _NON_FINITE[repr(value)] if type(value) is float and not math.isfinite(value) else value


def floats(values: Sequence[Any]) -> Sequence[Any]:
    return values if math.isfinite(sum(filter(None, values))) else list(map(name_non_finite, values))


def embed_json(text: str | bytes) -> msgspec.Raw:
    """Check JSON and put it on one line. Its numbers are never parsed, so they stay exact."""
    return msgspec.Raw(msgspec.json.format(text, indent=-1))


def base64_text(value: bytes) -> str:
    return base64.b64encode(value).decode()


def iso_text(moment: datetime) -> str:
    return (moment.astimezone(UTC) if moment.tzinfo else moment).isoformat()
