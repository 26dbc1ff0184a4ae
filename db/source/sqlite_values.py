"""How SQLite's values appear in documents. A declared type is a hint: any column can hold any value."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from functools import partial
from typing import Any

import msgspec

from db.source.keys import decimal_text
from db.source.session import Column, Convert
from db.source.values import embed_json, iso_text, name_non_finite
from schemas.objects import Kind

# The first match decides. The order of the first four is that of SQLite's own rules of affinity.
_KINDS = {
    r"INT(?!ERVAL)": Kind.INTEGER,
    r"CHAR|CLOB|TEXT": Kind.TEXT,
    r"BLOB|BINARY": Kind.BYTES,
    r"REAL|FLOA|DOUB": Kind.FLOAT,
    r"NUMERIC|DECIMAL|MONEY": Kind.DECIMAL,
    r"BOOL": Kind.BOOLEAN,
    r"DATETIME|TIMESTAMP": Kind.TIMESTAMP,
    r"DATE": Kind.DATE,
    r"TIME": Kind.TIME,
    r"JSON": Kind.JSON,
}
_INFINITIES = frozenset([math.inf, -math.inf])
_BOOLEANS = {0: False, 1: True}
_USUAL_TIME = r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(?:\.\d{6})?"
_USUAL_TIMES = re.compile(rf"(?:{_USUAL_TIME}\n)*+", re.ASCII)
ANY_TIME = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d(:\d\d(\.\d{1,6})?)?(Z|[+-]\d\d:?\d\d)?", re.ASCII)


def column_of(name: str, declared: str) -> Column:
    kind = next((kind for pattern, kind in _KINDS.items() if re.search(pattern, declared)), Kind.ANY)
    if kind is Kind.DECIMAL:
        digits = re.search(r"\(\s*\d+\s*(?:,\s*(\d{1,2})\s*)?\)", declared)
        scale = int(digits[1] or 0) if digits else None
        return Column(name, kind, convert=partial(_decimals, scale), scale=scale, loose=scale is None)
    by_kind: dict[Kind, Convert | None] = {
        Kind.TEXT: None,
        Kind.BOOLEAN: _booleans,
        Kind.TIMESTAMP: _timestamps,
        Kind.JSON: lambda values: list(map(_json, values)),
    }
    collated = kind in (Kind.TEXT, Kind.ANY)
    return Column(name, kind, convert=by_kind.get(kind, _finite), collated=collated, loose=kind is Kind.TIMESTAMP)


def _finite(values: Sequence[Any]) -> Sequence[Any]:
    # SQLite stores NaN as NULL.
    return values if _INFINITIES.isdisjoint(values) else list(map(name_non_finite, values))


def _booleans(values: Sequence[Any]) -> Sequence[Any]:
    return list(map(_BOOLEANS.get, values, _finite(values)))


def _decimals(scale: int | None, values: Sequence[Any]) -> Sequence[Any]:
    distinct = dict.fromkeys(values)
    distinct.pop(None, None)
    numbers = list(distinct)
    texts: list[Any] = []
    if scale is not None and _INFINITIES.isdisjoint(numbers):
        with suppress(TypeError):
            texts = (f"%.{scale}f " * len(numbers) % tuple(numbers)).split()
    if list(map(float, texts)) != numbers:
        texts = [_decimal(scale, value) for value in numbers]
    if len(texts) == len(values):
        return texts
    return list(map(dict(zip(numbers, texts, strict=True)).get, values))


def _decimal(scale: int | None, value: Any) -> Any:
    if isinstance(value, str | bytes) or value in _INFINITIES:
        return name_non_finite(value)
    if scale is not None and float(text := f"{value:.{scale}f}") == value:
        return text
    return decimal_text(Decimal(repr(int(value) if value % 1 == 0 and abs(value) < 2**63 else value)), scale)


def _timestamps(values: Sequence[Any]) -> Sequence[Any]:
    texts = [value for value in values if value is not None]
    with suppress(TypeError):
        lines = "\n".join(texts) + "\n"
        if _USUAL_TIMES.fullmatch(lines) and len(done := _usual_iso(lines).split()) == len(texts):
            rest = iter(done)
            return done if len(done) == len(values) else [value and next(rest) for value in values]
    return list(map(_timestamp, values))


def _usual_iso(text: str) -> str:
    return text.replace(" ", "T").replace(".000000", "")


def _timestamp(value: Any) -> Any:
    if isinstance(value, str) and ANY_TIME.fullmatch(value):
        if _USUAL_TIMES.fullmatch(value + "\n"):
            return _usual_iso(value)
        with suppress(ValueError, OverflowError):
            return iso_text(datetime.fromisoformat(value))
    return name_non_finite(value)


def _json(value: Any) -> Any:
    if isinstance(value, str):
        with suppress(msgspec.DecodeError):
            return embed_json(value)
    return name_non_finite(value)
