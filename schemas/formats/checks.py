"""What holds for a cache message whatever its format. Everything here raises Unreadable."""

import re
from collections.abc import Mapping
from difflib import get_close_matches

from schemas.errors import Unreadable
from schemas.formats.known import KnownType
from schemas.keys import join_id, split_id
from schemas.limits import MAX_ID_CHARS, MAX_IDS_PER_MESSAGE, MAX_RECORD_BYTES, MAX_TYPE_CHARS
from schemas.messages import OWN_RESYNC, CacheMessage

MIN_VERSION = -(2**63)
MAX_VERSION = 2**63 - 1


def check_size(value: bytes) -> None:
    if len(value) > MAX_RECORD_BYTES:
        raise Unreadable(
            f"the record has {len(value):,} bytes and the limit is {MAX_RECORD_BYTES:,}; send fewer ids in each message"
        )


def check_count(count: int) -> None:
    if count > MAX_IDS_PER_MESSAGE:
        raise Unreadable(f"the message has {count:,} ids and the limit is {MAX_IDS_PER_MESSAGE:,}; split it")


def normalise(message: CacheMessage, types: Mapping[str, KnownType]) -> CacheMessage:
    """Check the message and bring it, in place, to the form that the batcher relies on."""
    known = types.get(message.type)
    if known is None:
        raise Unreadable(_unknown_type(message.type, types))
    if message.op == "resync":
        message.ids, message.versions = message.ids if message.ids == [OWN_RESYNC] else [], []
        return message
    _check_ids(message.ids)
    if known.key is not None and len(known.key) > 1:
        message.ids = _compact(message.ids, known.key)
    if message.versions:
        _check_versions(message.versions, len(message.ids))
    return message


def _unknown_type(name: str, types: Mapping[str, KnownType]) -> str:
    name = name[: MAX_TYPE_CHARS + 1]
    close = get_close_matches(name.lower(), types, n=1)
    hint = f" (did you mean {close[0]!r}?)" if close else ""
    return f"unknown type {name!r}{hint}; correct it, or add it under [types] in restock.toml"


def _check_ids(ids: list[str]) -> None:
    if not ids:
        raise Unreadable("the message names no object; give `id` or `ids`, or the op `resync`")
    check_count(len(ids))
    joined = "".join(ids)
    if "\0" in joined:
        raise Unreadable("an id has a NUL character, which no store accepts; send a binary key as base64")
    if len(joined) > MAX_ID_CHARS and (longest := max(map(len, ids))) > MAX_ID_CHARS:
        raise Unreadable(
            f"an id has {longest:,} characters and the limit is {MAX_ID_CHARS}; give the type a shorter key"
        )


def _compact(ids: list[str], key: tuple[str, ...]) -> list[str]:
    """Composite ids in their one spelling, so that an object has one partition."""
    part = r'"[^"\\\x00-\x1f]*+"'
    if re.fullmatch(rf"(?:\[{part}(?:,{part}){{{len(key) - 1}}}\]\x00)*+", "\0".join(ids) + "\0"):
        return ids
    try:
        parts = [split_id(object_id, len(key)) for object_id in ids]
    except ValueError as error:
        raise Unreadable(f"{error}: {', '.join(key)}") from None
    _check_ids(["".join(each) for each in parts])
    ids = [join_id(each) for each in parts]
    _check_ids(ids)
    return ids


def _check_versions(versions: list[int | None], count: int) -> None:
    if len(versions) != count:
        raise Unreadable(
            f"the message has {count} ids and {len(versions)} versions; give one for each id (null for none)"
        )
    given = list(filter(None, versions))
    if given and (min(given) < MIN_VERSION or max(given) > MAX_VERSION):
        raise Unreadable("a version does not fit a signed 64-bit integer; send the version column's value")
