"""One module for each command. They import the service only when they run, so that `--help` is quick."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.process.terminal import print_note

if TYPE_CHECKING:
    from pipeline.operations.connections import Connections

ConfigOption = Annotated[
    Path | None, typer.Option("--config", help="The settings file. [default: restock.toml]", envvar="RESTOCK_CONFIG")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]


def open_connections(config: Path | None) -> "Connections":
    from pipeline.config.layers import load
    from pipeline.operations.connections import Connections
    from pipeline.process import logs

    connections = Connections(load(config))
    logs.configure(connections.settings.log)
    return connections


def not_so(message: str) -> typer.Exit:
    """Raise it for "checked, and it is not so"."""
    print_note(message)
    return typer.Exit(1)
