from typing import Annotated

import typer

from pipeline import operations
from pipeline.commands import ConfigOption, JsonOption, open_connections
from pipeline.process.terminal import print_json, printable, table

app = typer.Typer(help="The topics, groups and ACLs that Restock needs.", no_args_is_help=True)


@app.command()
def plan(
    offline: Annotated[bool, typer.Option("--offline", help="Only list what is needed; ask no broker.")] = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """List what is needed, and how the cluster differs. Exits 1 if it does."""
    needs = operations.topics.needs(open_connections(config), offline)
    if as_json:
        print_json(needs)
    else:
        topics = [(one.name, one.partitions, " ".join(map("=".join, one.config.items()))) for one in needs.topics]
        acls = [(one.principal, one.resource, one.pattern, one.name, ", ".join(one.operations)) for one in needs.acls]
        print(table([("TOPIC", "PARTITIONS", "SETTINGS"), *topics]), end="\n\n")
        print(
            f"Each with replication factor {needs.replication_factor} and min.insync.replicas "
            f"{needs.min_insync_replicas or 'as the brokers have it'}, where the cluster is large enough.\n"
        )
        print(table([("GROUP", "FOR"), *((one.name, one.purpose) for one in needs.groups)]), end="\n\n")
        print(table([("ACL FOR", "RESOURCE", "PATTERN", "NAME", "OPERATIONS"), *acls]), end="\n\n")
        _print_differences(needs.differences)
    if needs.differences:
        raise typer.Exit(1)


@app.command()
def create(as_json: JsonOption = False, config: ConfigOption = None) -> None:
    """Create the missing topics, even if kafka.create_topics is false. Existing topics are never altered."""
    connections = open_connections(config)
    created = operations.topics.create_missing(connections)
    if not as_json:
        print("\n".join(f"Created {name}." for name in created) or "Every topic exists already.", flush=True)
    found = operations.topics.compare(connections)
    if as_json:
        print_json({"created": created, "differences": found})
    else:
        _print_differences(found)


def _print_differences(found: "list[operations.topics.TopicDifference] | None") -> None:
    if found is None:
        print("No cluster was compared with this.")
    elif not found:
        print("The cluster's topics are as planned.")
    for one in found or ():
        fact = "is missing" if one.setting == "exists" else f"has {one.setting} {one.found}, not {one.wanted}"
        print(printable(f"{one.topic} {fact}. {one.action}"))
