"""Turns a type and an id, as people type them, into what the store holds."""

from db.store import Store
from schemas.errors import Refused
from schemas.keys import join_id, split_id
from schemas.limits import MAX_ID_CHARS


def stored_id(store: Store, type_name: str, typed: str) -> str:
    held = store.definitions.all()
    if type_name not in held:
        raise Refused(f"This replica has no type {type_name!r}. It has: {', '.join(sorted(held)) or 'none yet'}.")
    if len(typed) > MAX_ID_CHARS or "\0" in typed:
        raise Refused(f"An id has at most {MAX_ID_CHARS} characters, and no NUL.")
    shape = held[type_name].shape
    try:
        return join_id(split_id(typed, len(shape.key))) if shape else typed
    except ValueError as error:
        raise Refused(f"{typed!r} is not an id of {type_name}: {error}.") from None
