from typing import Annotated

import typer

from pipeline.commands import ConfigOption, JsonOption, open_connections
from pipeline.process.terminal import print_json
from schemas.errors import Conflict, Refused


def purge(
    type_name: Annotated[str, typer.Argument(metavar="TYPE")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would be deleted.")] = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Delete the objects, view and indexes of a type that this replica no longer holds."""
    from pipeline.operations.read import held_type

    session = open_connections(config)
    store = session.store
    held = held_type(store, type_name)
    if type_name in session.settings.held_types:
        raise Refused(f"{type_name} is still held. Take it out of [types] or replica.types, and restart the workers.")
    if held.definition is not None:
        raise Refused(f"{type_name} is still held by the workers. Restart them with these settings first.")
    if dry_run:
        count = store.objects.count(type_name)
    else:
        try:
            store.views.drop(type_name)
            count = store.erasure.purge(type_name, held)
        except Conflict as conflict:
            raise Refused(f"The purge has stopped: {conflict}. Run it again.") from None
    if as_json:
        print_json({"type": type_name, "objects": count, "dry_run": dry_run})
    else:
        print(f"{'Would delete' if dry_run else 'Deleted'} {count} objects of {type_name}, its view and its indexes.")
