import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.commands import ConfigOption, JsonOption, not_so, open_connections, print_json, printable
from schemas.errors import Outage

if TYPE_CHECKING:
    from pipeline.operations.connections import Connections
    from pipeline.operations.publish.spool import KeySpool

DEFAULT_TIMEOUT_SECONDS = 300.0
_TELL_AFTER_SECONDS = 4.0
_TELL_EVERY_SECONDS = 15.0


def wait(
    timeout: Annotated[float, typer.Option(metavar="SECONDS", min=0)] = DEFAULT_TIMEOUT_SECONDS,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Return once the fill, and all that was published before now, is settled or a dead letter here."""
    waiting_for = wait_until_settled(open_connections(config), timeout)
    if as_json:
        print_json({"settled": waiting_for is None, "waiting_for": waiting_for})
    if waiting_for is not None:
        raise not_so(f"Not settled after {timeout:g} s: {waiting_for}")


def wait_until_settled(connections: "Connections", timeout: float, only: "KeySpool | None" = None) -> str | None:
    """None when it is so; at the time-out, what is still awaited."""
    began = time.monotonic()
    tell_at = began + _TELL_AFTER_SECONDS
    for waiting_for in _awaited(connections, only):
        if (now := time.monotonic()) > began + timeout:
            return waiting_for
        if now > tell_at:
            print(printable(f"Waiting: {waiting_for}"), file=sys.stderr)
            tell_at = now + _TELL_EVERY_SECONDS
        time.sleep(0.05)
    return None


def _awaited(connections: "Connections", only: "KeySpool | None") -> Iterator[str]:
    from agents.reconcile.barrier import Barrier

    types = {name: one for name, one in connections.settings.held_types.items() if only is None or name in only.types}
    while True:
        try:
            catch_up = Barrier(connections.cluster, connections.store, connections.outbox)
            yield from catch_up.settled(types, None if only is None else only.pages_of_keys())
            return
        except Outage as outage:
            yield str(outage)
            time.sleep(0.15)
