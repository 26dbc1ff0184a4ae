from enum import StrEnum
from typing import Annotated

import typer

from pipeline.commands import ConfigOption, not_so, open_connections
from schemas.errors import Refused


class RoleName(StrEnum):
    batcher = "batcher"
    applier = "applier"
    retrier = "retrier"
    relay = "relay"


def run(
    role: Annotated[
        list[RoleName] | None,
        typer.Option("--role", metavar="ROLE", help=f"Run only this agent: {', '.join(RoleName)}. May be repeated."),
    ] = None,
    config: ConfigOption = None,
) -> None:
    """Run the agents. Makes the topics and tables, and fills a new replica."""
    import structlog

    from pipeline.worker import run_worker

    connections = open_connections(config)
    if not connections.settings.types:
        raise Refused("The settings define no [types]. `restock init SOURCE_URL` writes restock.toml with them.")
    for warning in connections.settings.warnings():
        structlog.get_logger().warning(warning)
    run_worker(connections.config, {name.value for name in role or RoleName})


def demo() -> None:
    """Show the whole pipeline on the embedded broker and SQLite, and check the replicas against the source."""
    print("A shop's database, a broker in memory, and two replicas: north and south, each a `restock run` process.")
    print("Waits are shortened: a change becomes a dead letter after 4 seconds, not 14 minutes.", flush=True)

    from pipeline.demo.scenario import DemoFailed
    from pipeline.demo.setup import run_demo

    try:
        run_demo()
    except DemoFailed as failure:
        raise not_so(f"The demo failed. {failure}") from None
    print("\nBoth replicas equal the source. For a database of your own, start with: restock init SOURCE_URL")
