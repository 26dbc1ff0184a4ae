"""One module for each command. They import the service only when they run, so that `--help` is quick."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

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


def print_json(value: object) -> None:
    print(msgspec.json.format(msgspec.json.encode(value)).decode())


def printable(text: object) -> str:
    """Users' text on one line, with no control character that a terminal would obey."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def not_so(message: str) -> typer.Exit:
    """Raise it for "checked, and it is not so"."""
    print(printable(message), file=sys.stderr)
    return typer.Exit(1)
