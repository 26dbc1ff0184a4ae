from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.commands import ConfigOption, JsonOption, open_connections
from pipeline.process.terminal import moment, print_json, print_table, printable

if TYPE_CHECKING:
    from pipeline.operations.explain import Copy, Explanation

_VALUE_CHARS = 200
_VERDICTS = {
    "equal": "is the same in the source and in replica {}",
    "absent": "is in neither the source nor replica {}",
    "missing": "is in the source, but missing from replica {}",
    "stale": "differs between the source and replica {}",
    "extra": "is gone from the source, but still in replica {}",
    "unknown": "cannot be read from the source, to compare with replica {}",
}


def explain(
    type_name: Annotated[str, typer.Argument(metavar="TYPE")],
    object_id: Annotated[str, typer.Argument(metavar="ID", help="A composite key is a JSON array: [1,3402].")],
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Show one object in the source and here, and what it is waiting for."""
    from pipeline.operations.explain import explain as explain_object

    found = explain_object(open_connections(config), type_name, object_id)
    if as_json:
        print_json(found)
    else:
        _print(found)


def _print(found: "Explanation") -> None:
    from pipeline.operations.explain import values

    print(printable(f"{found.type} {found.id} {_VERDICTS[found.verdict].format(found.replica)}."))
    print_table([("  source", found.source_error or _summary(found.source)), ("  replica", _summary(found.store))])
    if found.differing_columns:
        sides = values(found.source), values(found.store)
        rows = [(name, *(_short(side.get(name, "-")) for side in sides)) for name in found.differing_columns]
        print()
        print_table([("COLUMN", "SOURCE", "REPLICA"), *rows])
    print()
    for note in found.notes or ["It is waiting for nothing."]:
        print(printable(note))


def _summary(copy: "Copy | None") -> str:
    if copy is None:
        return "absent"
    version = "" if copy.version is None else f", version {copy.version}"
    applied = "" if copy.applied_at is None else f", applied {moment(copy.applied_at)}"
    return f"present{version}{applied}: {_short(bytes(copy.document).decode())}"


def _short(text: str) -> str:
    return text if len(text) <= _VALUE_CHARS else f"{text[:_VALUE_CHARS]}..."
