import sys
from typing import Annotated

import msgspec
import typer

from pipeline.commands import ConfigOption, JsonOption, not_so, open_connections


def get(
    type_name: Annotated[str, typer.Argument(metavar="TYPE")],
    object_id: Annotated[str, typer.Argument(metavar="ID", help="A composite key is a JSON array: [1,3402].")],
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Print an object's document, from this replica's store."""
    from pipeline.operations.read import by_id, held_type

    session = open_connections(config)
    if held_type(session.store, type_name).definition is None:
        print(f"Warning: {type_name} is no longer held, so its objects are not kept fresh.", file=sys.stderr)
    object_id, stored = by_id(session.store, type_name, object_id)
    if stored is None:
        raise not_so(f"There is no {type_name} {object_id} in replica {session.settings.replica.name}.")
    # It is JSON either way; scripts get it on one line.
    print(msgspec.json.format(stored.document, indent=0 if as_json else 2))
