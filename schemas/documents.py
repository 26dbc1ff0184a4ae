"""Documents: an object's columns as JSON text."""

from decimal import Decimal

import msgspec

_parse = msgspec.json.Decoder(float_hook=Decimal).decode


def same_document(one: str, other: str) -> bool:
    """PostgreSQL's jsonb reorders keys and respells numbers, which changes nothing."""
    if one == other:
        return True
    try:
        return _same(_parse(one), _parse(other))
    except (msgspec.DecodeError, ArithmeticError):
        return False


def _same(one: object, other: object) -> bool:
    if one != other:
        return False
    # Python takes True for 1, so equal values still need their types compared.
    if isinstance(one, dict) and isinstance(other, dict):
        return all(_same(value, other[name]) for name, value in one.items() if not isinstance(value, str))
    if isinstance(one, list) and isinstance(other, list):
        return all(map(_same, one, other))
    return isinstance(one, bool) == isinstance(other, bool)
