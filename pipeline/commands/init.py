import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.commands import ConfigOption
from pipeline.process.terminal import printable
from schemas.errors import Refused

if TYPE_CHECKING:
    from pipeline.operations.init.survey import SourceSurvey


def init(
    source_url: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE_URL", help="postgresql://user:password@host/name, mysql://... or sqlite:///FILE"
        ),
    ],
    bootstrap_servers: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Kafka's brokers. [default: one in memory]")
    ] = None,
    store: Annotated[str, typer.Option(metavar="URL", help="The replica's database.")] = "sqlite:///replica.db",
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
    config: ConfigOption = None,
) -> None:
    """Write restock.toml with a type for each table of the source."""
    from pydantic import SecretStr

    from db.database import Database
    from db.settings import SourceSettings, StoreSettings
    from db.store import Store
    from pipeline.config.layers import DEFAULT_FILE
    from pipeline.operations.init import settings_file
    from pipeline.operations.init.survey import survey

    path = config or DEFAULT_FILE
    if not force:
        settings_file.refuse_to_replace(path)
    settings = SourceSettings(url=SecretStr(source_url))
    source = Database("source", settings.url, settings.timeout_ms)
    replica = Store(StoreSettings(url=SecretStr(store))).database
    if source.path is not None and source.path == replica.path:
        raise Refused(f"{replica} is the source itself. Name another database with --store.")

    found = survey(settings)
    _print_findings(found)
    if not found.types:
        raise Refused(f"{source} has no table with a usable primary key in its default schema. Check the URL.")
    # A query string can hold a password too.
    private = any(database.url.password or database.url.query for database in (source, replica))
    settings_file.write(path, settings_file.render(found, source_url, store, bootstrap_servers or None), private)
    print(printable(f"Wrote {path} with these types: {', '.join(proposal.name for proposal in found.types)}."))
    if source.dialect == "postgresql":
        print("Only the default schema was read. For a table in another, add a type with `schema`.")
    if private:
        print("Only you can read it, because a URL in it may hold a password.")
    if not bootstrap_servers:
        print("Until you set kafka.bootstrap_servers, `restock run` uses a broker in memory.")
    _print_next_steps(found.types[0].name, config)


def _print_findings(found: "SourceSurvey") -> None:
    from pipeline.operations.init.names import snake_case

    for table, reason in found.skipped.items():
        print(printable(f"Skipped table {table}: {reason}"))
    for proposal in found.types:
        if proposal.name != snake_case(proposal.table):
            print(printable(f"Table {proposal.table} is type {proposal.name}: its own name is taken or makes none."))
        for column in proposal.secrets:
            print(printable(f"Left out column {proposal.table}.{column}: it looks like a secret."))


def _print_next_steps(type_name: str, config: Path | None) -> None:
    option = f" --config {shlex.quote(str(config))}" if config else ""
    steps = {
        "capture install": "add triggers that announce each change, unless your application will",
        "run": "fill the replica and keep it fresh; go on in another terminal",
        "wait": "return once it has caught up",
        f"get {type_name} ID": "print an object",
    }
    width = max(map(len, steps)) + len(option)
    print("\nNext:")
    for command, purpose in steps.items():
        print(printable(f"  restock {command + option:{width}}  # {purpose}"))
