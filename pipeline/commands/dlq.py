from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Literal

import msgspec
import typer

from pipeline import operations
from pipeline.commands import ConfigOption, JsonOption, not_so, open_connections
from pipeline.process.terminal import moment, print_json, printable
from schemas.errors import Refused

if TYPE_CHECKING:
    from schemas.messages import DeadLetter

app = typer.Typer(help="List, replay and discard open dead letters.", no_args_is_help=True)

_SHOWN_BYTES = 2_000

Letters = Annotated[list[str] | None, typer.Argument(metavar="[LETTER]...", help="Ids from `restock dlq list`.")]
TypeOption = Annotated[str | None, typer.Option("--type", metavar="TYPE", help="Only changes of this type.")]
IdOption = Annotated[str | None, typer.Option("--id", metavar="ID", help="Only changes of this object.")]
ReasonOption = Annotated[str | None, typer.Option(metavar="TEXT", help="Only letters whose reason has this text.")]
KindOption = Annotated[
    Literal["changes", "records"] | None,
    typer.Option(help="Only changes that were given up, or only unreadable records."),
]
AllReplicas = Annotated[bool, typer.Option("--all-replicas", help="Every replica's letters, from the topic.")]
AllOption = Annotated[bool, typer.Option("--all", help="This replica's letters, and all unreadable records.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="List what would be taken, and change nothing.")]


@app.command("list")
def list_(
    type_name: TypeOption = None,
    object_id: IdOption = None,
    reason: ReasonOption = None,
    kind: KindOption = None,
    all_replicas: AllReplicas = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """List this replica's dead changes, and the records that could not be read."""
    connections = open_connections(config)
    selection = operations.dead_letters.select(connections, None, type_name, object_id, reason, kind)
    found = operations.dead_letters.find(connections, selection, all_replicas)
    if as_json:
        _print_json_list(found)
    elif not _print_lines(found):
        print("No open dead letters.")


@app.command()
def show(
    letter_ids: Letters = None,
    type_name: TypeOption = None,
    object_id: IdOption = None,
    reason: ReasonOption = None,
    kind: KindOption = None,
    all_replicas: AllReplicas = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Print letters in full, with the bytes of unreadable records."""
    connections = open_connections(config)
    selection = operations.dead_letters.select(connections, letter_ids, type_name, object_id, reason, kind)
    found = operations.dead_letters.find(connections, selection, all_replicas)
    if not (_print_json_list(found) if as_json else sum(map(_print_in_full, found))):
        raise not_so("No open dead letter matches.")


@app.command("discard", help="Close letters for good.")
@app.command("replay", help="Try letters again. A change gets all its rounds, and a record goes back to the batcher.")
def replay_or_discard(
    context: typer.Context,
    letter_ids: Letters = None,
    type_name: TypeOption = None,
    object_id: IdOption = None,
    reason: ReasonOption = None,
    kind: KindOption = None,
    everything: AllOption = False,
    dry_run: DryRun = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    connections, letters = open_connections(config), operations.dead_letters
    selection = letters.select(connections, letter_ids, type_name, object_id, reason, kind)
    if selection == letters.EVERY_LETTER and not everything:
        raise Refused("Say which letters: give their ids, a filter such as --type, or --all.")
    if dry_run and not as_json:
        _print_lines(letters.find(connections, selection))
    action, done = (letters.replay, "Replayed") if context.info_name == "replay" else (letters.discard, "Discarded")
    handled = action(connections, selection, dry_run)
    verb = f"Would {context.info_name}" if dry_run else done
    if as_json:
        print_json(msgspec.structs.asdict(handled) | {"dry_run": dry_run})
    else:
        print(f"{verb} {handled.changes} change(s) and {handled.records} unreadable record(s).")
    if handled.truncated:
        raise not_so(
            f"{handled.truncated} record(s) were too large to keep whole, and cannot be replayed. "
            "Publish their changes again, or a resync of the type, and then discard the letters."
        )
    if (missing := len(selection.letter_ids) - handled.changes - handled.records) > 0:
        raise not_so(f"{missing} of the letters named are not open here. Another replica's need its own --config.")


def _print_lines(found: Iterator[DeadLetter]) -> int:
    count = 0
    for count, letter in enumerate(found, 1):
        if count == 1:
            print(f"{'LETTER':16}  {'REPLICA':12}  {'WHAT':32}  ATTEMPTS  REASON")
        what = printable(f"{letter.type} {letter.id}" if letter.replica else f"record {letter.origin}")
        line = f"{letter.letter_id}  {letter.replica or '-':12}  {what:32}  {letter.attempts:8}  {letter.reason}"
        print(printable(line))
    return count


def _print_json_list(found: Iterator[DeadLetter]) -> int:
    """One letter at a time, since there may be millions."""
    count = 0
    for count, letter in enumerate(found, 1):
        text = msgspec.json.encode(operations.dead_letters.as_json(letter)).decode()
        print("[" if count == 1 else ",", text, sep="\n  ", end="")
    print("\n]" if count else "[]")
    return count


def _print_in_full(letter: DeadLetter) -> int:
    for name, value in (operations.dead_letters.as_json(letter) | {"at": moment(letter.failed_at)}).items():
        if isinstance(value, bytes):
            rest = f" ... ({len(value)} bytes; --json has them all)" if len(value) > _SHOWN_BYTES else ""
            value = value[:_SHOWN_BYTES].decode(errors="backslashreplace") + rest
        if value is not None and value is not False:
            print(f"{name:13} {printable(value)}")
    print()
    return 1
