"""Turns a type and an id, as people type them, into what the store holds. An answer of "none" is always true."""

from collections.abc import Collection, Mapping

from db.store import Store
from db.store.objects import Stored
from db.store.views.held import HeldType
from db.store.views.lookups import Matches
from schemas.clock import now_ms
from schemas.errors import Outage, Refused
from schemas.keys import join_id, split_id
from schemas.limits import MAX_ID_CHARS


class NotYet(Outage):
    """The store is there, but cannot answer this question until a fill or a build has ended."""

    def __init__(self, detail: str) -> None:
        super().__init__("store", detail)


def held_type(store: Store, type_name: str) -> HeldType:
    held = store.definitions.all()
    if type_name not in held:
        raise Refused(f"This replica has no type {type_name!r}. It has: {', '.join(sorted(held)) or 'none yet'}.")
    return held[type_name]


def stored_id(store: Store, type_name: str, typed: str) -> str:
    return _spelled(held_type(store, type_name), typed)


def by_id(store: Store, type_name: str, typed: str) -> tuple[str, Stored | None]:
    """The id as the store spells it, and the object. Raises NotYet if the object may still be on its way."""
    held = _taken_up(store, type_name)
    object_id = _spelled(held, typed)
    # Asked first: a fill that ends between the two would make a missing object look absent.
    filling = _is_filling(store, type_name, held, ())
    stored = store.objects.get(type_name, [object_id]).get(object_id)
    if stored is None and filling:
        raise NotYet(f"{type_name} is being filled, and {object_id} has not come yet. Try again shortly.")
    return object_id, stored


def by_index(store: Store, type_name: str, values: Mapping[str, str], after: str | None, limit: int) -> Matches:
    if any("\0" in text for text in (*values.values(), after or "")):
        raise Refused("A value cannot hold a NUL character.")
    held = _taken_up(store, type_name)
    plan = held.view_plan()
    if plan is None or held.built is None:
        raise NotYet(f"The indexes of {type_name} are being built. Try again shortly.")
    if plan != held.built:
        # An index that both have goes on serving.
        if plan.index_for(values) and not held.built.index_for(values):
            raise NotYet(f"That index of {type_name} is being built. Try again shortly.")
        plan = held.built if plan.index_for(values) else plan
    if plan.index_for(values) and _is_filling(store, type_name, held, values):
        raise NotYet(f"{type_name} is being filled, so the answer would be incomplete. Try again shortly.")
    return store.views.find(plan, values, after, limit)


def _taken_up(store: Store, type_name: str) -> HeldType:
    held = store.definitions.one(type_name)
    if held is None or held.shape is None:
        raise NotYet(f"No worker has read {type_name} from the source yet. `restock status` says why.")
    return held


def _is_filling(store: Store, type_name: str, held: HeldType, fields: Collection[str]) -> bool:
    assert held.shape is not None
    if held.definition is None or held.unfilled.isdisjoint([*held.shape.key, *fields]):
        return False
    return held.fingerprint is None or store.definitions.is_refilling(type_name, now_ms())


def _spelled(held: HeldType, typed: str) -> str:
    if len(typed) > MAX_ID_CHARS or "\0" in typed:
        raise Refused(f"An id has at most {MAX_ID_CHARS} characters, and no NUL.")
    if held.shape is None:
        return typed
    try:
        return join_id(split_id(typed, len(held.shape.key)))
    except ValueError as error:
        raise Refused(f"{typed!r} is not an id of {held.shape.type}: {error}.") from None
