"""Deletes a type that this replica no longer holds."""

from pipeline.operations.connections import Connections
from pipeline.operations.read import held_type
from schemas.errors import Conflict, Refused


def purge(connections: Connections, type_name: str, dry_run: bool) -> int:
    """Returns the number of its objects."""
    store = connections.store
    held = held_type(store, type_name)
    if type_name in connections.settings.held_types:
        raise Refused(f"{type_name} is still held. Take it out of [types] or replica.types, and restart the workers.")
    if held.definition is not None:
        raise Refused(f"{type_name} is still held by the workers. Restart them with these settings first.")
    if dry_run:
        return store.objects.count(type_name)
    try:
        store.views.drop(type_name)
        return store.erasure.purge(type_name, held)
    except Conflict as conflict:
        raise Refused(f"The purge has stopped: {conflict}. Run it again.") from None
