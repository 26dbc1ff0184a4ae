from enum import StrEnum
from typing import Annotated

import typer

from pipeline.commands import ConfigOption, open_connections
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
