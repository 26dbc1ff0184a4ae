"""Ids: an object's key as text."""

from collections.abc import Sequence

import msgspec

_encode = msgspec.json.Encoder().encode
_decode_parts = msgspec.json.Decoder(list[str | int]).decode


def join_id(parts: Sequence[str | int]) -> str:
    """One part stands for itself; several make a compact JSON array of texts."""
    if len(parts) == 1:
        return str(parts[0])
    return _encode([str(part) for part in parts]).decode()


def split_id(object_id: str, width: int) -> list[str]:
    """The parts of an id whose key has `width` columns. Raises ValueError if it has another form."""
    if width == 1:
        return [object_id]
    try:
        parts = _decode_parts(object_id)
    except msgspec.DecodeError:
        parts = []
    if len(parts) != width:
        raise ValueError(f"the key has {width} columns, so the id must be a JSON array of {width} values")
    return [str(part) for part in parts]
