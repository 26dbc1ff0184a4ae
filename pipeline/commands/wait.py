from typing import Annotated

import typer

from pipeline import operations
from pipeline.commands import ConfigOption, JsonOption, not_so, open_connections
from pipeline.process.terminal import print_json

DEFAULT_TIMEOUT_SECONDS = 300.0


def wait(
    timeout: Annotated[float, typer.Option(metavar="SECONDS", min=0)] = DEFAULT_TIMEOUT_SECONDS,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Return once the fill, and all that was published before now, is settled or a dead letter here."""
    waiting_for = operations.wait.wait_until_settled(open_connections(config), timeout)
    if as_json:
        print_json({"settled": waiting_for is None, "waiting_for": waiting_for})
    if waiting_for is not None:
        raise not_so(f"Not settled after {timeout:g} s: {waiting_for}")
