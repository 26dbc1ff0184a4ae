from typing import Annotated

import msgspec
import typer

from pipeline.commands import ConfigOption, JsonOption, not_so, open_session


def get(
    type_name: Annotated[str, typer.Argument(metavar="TYPE")],
    object_id: Annotated[str, typer.Argument(metavar="ID", help="A composite key is a JSON array: [1,3402].")],
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Print an object's document, from this replica's store."""
    from pipeline.lookup import stored_id

    session = open_session(config)
    object_id = stored_id(session.store, type_name, object_id)
    stored = session.store.objects.get(type_name, [object_id]).get(object_id)
    if stored is None:
        raise not_so(f"There is no {type_name} {object_id} in replica {session.settings.replica.name}.")
    # It is JSON either way; scripts get it on one line.
    print(msgspec.json.format(stored.document, indent=0 if as_json else 2))
