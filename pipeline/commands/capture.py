from typing import Annotated

import typer

from pipeline import operations
from pipeline.commands import ConfigOption, open_connections
from pipeline.process.terminal import printable, warn

app = typer.Typer(help="Triggers and the outbox table in the source.", no_args_is_help=True, rich_markup_mode=None)

OutboxOnly = Annotated[
    bool, typer.Option("--outbox-only", help="No triggers: the application writes to the outbox itself.")
]


@app.command()
def install(outbox_only: OutboxOnly = False, config: ConfigOption = None) -> None:
    """Create the outbox and the triggers that the types need, and drop those that they do not."""
    plan = operations.capture.install(open_connections(config), outbox_only)
    if plan.captured:
        print(printable(f"Capturing {', '.join(plan.captured)}."))
    added, dropped = (sum(part.table is not None for part in parts) for parts in (plan.missing, plan.stale))
    print(f"The outbox is in place. Triggers added: {added}, dropped: {dropped}.")
    if plan.mended:
        print(f"A resync is ordered for {', '.join(sorted(plan.mended))}. `restock run` relays it.")
    else:
        print("`restock run` relays the changes. `restock verify --repair` finds any made before now.")


@app.command()
def sql(outbox_only: OutboxOnly = False, config: ConfigOption = None) -> None:
    """Print what `install` does as SQL, and change nothing."""
    print(operations.capture.script(open_connections(config), outbox_only))


@app.command()
def remove(
    keep_outbox: Annotated[bool, typer.Option("--keep-outbox", help="Drop only the triggers.")] = False,
    config: ConfigOption = None,
) -> None:
    """Drop the triggers and the outbox."""
    connections = open_connections(config)
    dropped, has_outbox = operations.capture.drop_triggers(connections)
    print(f"Triggers dropped: {dropped}.")
    if keep_outbox or not has_outbox:
        print("The outbox stays." if has_outbox else "There is no outbox.")
        return
    unsent = operations.capture.drop_outbox(connections)
    print("The outbox is dropped.")
    if unsent:
        warn(f"unsent changes were dropped with it: {unsent}. Run `restock verify --repair` on each replica.")


@app.command()
def take_over(config: ConfigOption = None) -> None:
    """Relay the outbox to this kafka.prefix and cluster from now on. The relays of any other stop."""
    before, now = operations.capture.take_over(open_connections(config))
    if before == now:
        print(printable(f"The outbox is already relayed to {now}."))
        return
    print(printable(f"The outbox is now relayed to {now}, whose replicas get a resync."))
    if before:
        print(printable(f"The relays of {before} will stop."))
