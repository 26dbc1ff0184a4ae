from typing import Annotated

import typer

from pipeline import operations
from pipeline.commands import ConfigOption, JsonOption, open_connections
from pipeline.commands.run import RoleName
from pipeline.process.terminal import print_json, printable


def check(
    role: Annotated[
        list[RoleName] | None,
        typer.Option("--role", metavar="ROLE", help="Only what `run` needs for this role. May be repeated."),
    ] = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Try the rights, keys, indexes, capture and topics that the settings need. Exit 1 on a problem."""
    report = operations.check.check(open_connections(config).config, {name.value for name in role or RoleName})
    if as_json:
        print_json(report)
    else:
        for item in report.items:
            print(printable(f"{item.result:8} {item.name}: {item.detail}"))
            for line in [f"To do: {item.remedy}", *item.sql] if item.remedy else ():
                print(printable(f"{'':8} {line}"))
        results = [item.result for item in report.items]
        print(f"\nProblems: {results.count('problem')}. Warnings: {results.count('warning')}.")
    raise typer.Exit(0 if report.ok else 1)
