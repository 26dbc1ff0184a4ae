import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.commands import ConfigOption, open_connections, printable
from schemas.errors import BadData, Conflict, Outage, Refused

if TYPE_CHECKING:
    from db.capture import Capture, CapturePlan
    from pipeline.operations.connections import Connections

# Time for a running relay to send the last rows.
_LAST_ROWS_SECONDS = 2.0

app = typer.Typer(help="Triggers and the outbox table in the source.", no_args_is_help=True, rich_markup_mode=None)

OutboxOnly = Annotated[
    bool, typer.Option("--outbox-only", help="No triggers: the application writes to the outbox itself.")
]


@app.command()
def install(outbox_only: OutboxOnly = False, config: ConfigOption = None) -> None:
    """Create the outbox and the triggers that the types need, and drop those that they do not."""
    capture, plan = _plan(open_connections(config), outbox_only)
    with _changing("install"):
        capture.install(plan)
    if plan.captured:
        print(printable(f"Capturing {', '.join(plan.captured)}."))
    added, dropped = (sum(part.table is not None for part in parts) for parts in (plan.missing, plan.stale))
    print(f"The outbox is in place. Triggers added: {added}, dropped: {dropped}.")
    print("`restock run` relays the changes. `restock verify --repair` finds any made before now.")


@app.command()
def sql(outbox_only: OutboxOnly = False, config: ConfigOption = None) -> None:
    """Print what `install` does as SQL, and change nothing."""
    capture, plan = _plan(open_connections(config), outbox_only)
    print(capture.script(plan))


@app.command()
def remove(
    keep_outbox: Annotated[bool, typer.Option("--keep-outbox", help="Drop only the triggers.")] = False,
    config: ConfigOption = None,
) -> None:
    """Drop the triggers and the outbox."""
    from db.capture import Capture
    from db.outbox import Outbox

    database = open_connections(config).source.database
    capture, outbox = Capture(database), Outbox(database)
    had_outbox = outbox.exists()
    with _changing("remove"):
        dropped = capture.drop_triggers()
    print(f"Triggers dropped: {sum(part.table is not None for part in dropped)}.")
    if keep_outbox or not had_outbox:
        print("The outbox stays." if had_outbox else "There is no outbox.")
        return
    deadline = time.monotonic() + _LAST_ROWS_SECONDS
    while (unsent := outbox.backlog()[0]) and time.monotonic() < deadline:
        time.sleep(0.1)
    with _changing("remove"):
        capture.drop_outbox()
    print("The outbox is dropped.")
    if unsent:
        _warn(f"unsent changes were dropped with it: {unsent}. Run `restock verify --repair` on each replica.")


def _plan(connections: "Connections", outbox_only: bool) -> tuple["Capture", "CapturePlan"]:
    from db.capture import Capture

    if not (outbox_only or connections.settings.types):
        raise Refused("there are no [types] to capture. Run `restock init SOURCE_URL`, or pass --outbox-only.")
    types = {} if outbox_only else connections.settings.types
    capture = Capture(connections.source.database)
    plan = capture.plan(types, {name: connections.source.shape(name).key for name in types})
    for label, reason in plan.skipped.items():
        _warn(f"types.{label} cannot be captured: {reason}. Announce its changes from the application.")
    return capture, plan


@contextmanager
def _changing(command: str) -> Iterator[None]:
    try:
        yield
    except (Outage, Conflict, BadData) as error:
        raise Refused(
            f"{error}. This needs the right to change tables and triggers, and a moment when no long "
            f"transaction holds them. `restock capture {command}` is safe to run again."
        ) from None


def _warn(text: str) -> None:
    print(printable(f"Warning: {text}"), file=sys.stderr)
