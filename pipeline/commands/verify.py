from typing import Annotated

import typer

from pipeline.commands import ConfigOption, JsonOption, not_so, open_connections
from pipeline.process.terminal import print_json, printable


def verify(
    repair: Annotated[bool, typer.Option("--repair", help="Mend what differs, and exit 0 if that worked.")] = False,
    type_names: Annotated[
        list[str] | None, typer.Option("--type", metavar="TYPE", help="Only this type; may be repeated.")
    ] = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Compare this replica with the source. Objects whose change is on its way are not drift."""
    from pipeline.operations.verify import Verification

    report = Verification(open_connections(config), type_names).run(repair)
    if as_json:
        print_json(report)
    else:
        print(f"Checked {report.checked}: {report.missing} missing, {report.stale} stale, {report.extra} extra.")
        for example in report.examples:
            print(printable(f"  {example.kind}: {example.type} {example.id}"))
        if repair:
            print(f"Repaired {report.repaired}.")
        if report.caveat:
            print(printable(f"Changes may still be on their way: {report.caveat}"))
    if left := report.missing + report.stale + report.extra - report.repaired:
        remedy = "`restock explain TYPE ID` says why" if repair else "`restock verify --repair` mends them"
        raise not_so(f"Objects that differ: {left}. {remedy}.")
