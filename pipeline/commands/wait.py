import time
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.commands import ConfigOption, JsonOption, not_so, open_session, print_json
from schemas.errors import Outage

if TYPE_CHECKING:
    from pipeline.session import Session

DEFAULT_TIMEOUT_SECONDS = 300.0


def wait(
    timeout: Annotated[float, typer.Option(metavar="SECONDS", min=0)] = DEFAULT_TIMEOUT_SECONDS,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Return once the fill, and all that was published before now, is settled or a dead letter here."""
    waiting_for = wait_until_settled(open_session(config), timeout)
    if as_json:
        print_json({"settled": waiting_for is None, "waiting_for": waiting_for})
    if waiting_for is not None:
        raise not_so(f"Not settled after {timeout:g} s: {waiting_for}")


def wait_until_settled(session: "Session", timeout: float) -> str | None:
    """None when it is so; at the time-out, what is still awaited."""
    from agents.catch_up import CatchUp

    deadline = time.monotonic() + timeout
    while True:
        try:
            catch_up = CatchUp(session.cluster, session.store, session.outbox)
            for waiting_for in catch_up.settled(session.settings.held_types):
                if time.monotonic() > deadline:
                    return waiting_for
                time.sleep(0.05)
            return None
        except Outage as outage:
            if time.monotonic() > deadline:
                return str(outage)
            time.sleep(0.2)
