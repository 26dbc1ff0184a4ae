"""What the names of tables and columns tell."""

import re
from collections.abc import Sequence
from itertools import count

from schemas.limits import MAX_TYPE_CHARS

_SECRET = re.compile(
    r"pass_?(word|wd|phrase|code)|(^|_)("
    r"pwd|pw_hash|pass_hash|salt|secrets?|(access|refresh|auth|api)?token|credentials?|t?otp|pin|ssn|cv[vc]2?"
    r"|(api|access|private|secret|session|signing|encryption)_?key|(recovery|backup)_codes?"
    r"|card_?(number|num|no)|credit_?card|social_security"
    r")(_|$)"
)
# `token_id` and `password_changed_at` are about a secret, and are not one.
_ABOUT = re.compile(r"_(id|at|on|date|time|count|type|expires|expiry|enabled|required)$")
_VERSION = re.compile(r"((row|lock|record|object)_?)?(version|revision|rev)(_(id|no|num|number))?")


def snake_case(name: str) -> str:
    """restock-client names its types by the same rule."""
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name)
    return re.sub(r"[^a-z0-9]+", "_", words.lower()).strip("_")


def type_names(tables: Sequence[str]) -> dict[str, str]:
    """A distinct type name for each table. Where two clash, a table that is already spelled so keeps the name."""
    names: dict[str, str] = {}
    for table in sorted(tables, key=lambda table: table != snake_case(table)):
        if 0 < len(plain := snake_case(table)) <= MAX_TYPE_CHARS:
            names.setdefault(plain, table)
    for table in sorted(set(tables) - set(names.values())):
        stem = snake_case(table) or "table"
        suffixes = (f"_{number}" if number > 1 else "" for number in count(1))
        candidates = (stem[: MAX_TYPE_CHARS - len(suffix)] + suffix for suffix in suffixes)
        names[next(name for name in candidates if name not in names)] = table
    return {table: name for name, table in names.items()}


def looks_secret(column: str) -> bool:
    name = snake_case(column)
    return bool(_SECRET.search(name)) and not _ABOUT.search(name)


def looks_like_version(column: str) -> bool:
    return bool(_VERSION.fullmatch(snake_case(column)))
