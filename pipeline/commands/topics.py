from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from pipeline.commands import ConfigOption, JsonOption, open_connections
from pipeline.process.terminal import print_json, printable
from schemas.errors import Refused

if TYPE_CHECKING:
    from topics.plan import TopicDifference

app = typer.Typer(help="The topics, groups and ACLs that Restock needs.", no_args_is_help=True)


@app.command()
def plan(
    offline: Annotated[bool, typer.Option("--offline", help="Only list what is needed; ask no broker.")] = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """List what is needed, and how the cluster differs. Exits 1 if it does."""
    from topics.catalogue import Catalogue
    from topics.plan import acls, differences, groups

    session = open_connections(config)
    kafka = session.settings.kafka
    names = Catalogue(kafka)
    specs, needed_groups, needed_acls = names.specs(), groups(names, session.settings.replica.name), acls(kafka)
    found = None if offline or kafka.bootstrap_servers is None else differences(session.cluster)
    if as_json:
        print_json({"topics": specs, "groups": needed_groups, "acls": needed_acls, "differences": found})
    else:
        _print_table(
            ["TOPIC", "PARTITIONS", "SETTINGS"],
            ([one.name, str(one.partitions), " ".join(map("=".join, one.config.items()))] for one in specs),
        )
        _print_table(["GROUP", "FOR"], ([one.name, one.purpose] for one in needed_groups))
        _print_table(
            ["ACL FOR", "RESOURCE", "PATTERN", "NAME", "OPERATIONS"],
            ([one.principal, one.resource, one.pattern, one.name, ", ".join(one.operations)] for one in needed_acls),
        )
        _print_differences(found)
    if found:
        raise typer.Exit(1)


@app.command()
def create(as_json: JsonOption = False, config: ConfigOption = None) -> None:
    """Create the missing topics, even if kafka.create_topics is false. Existing topics are never altered."""
    from topics.plan import differences

    session = open_connections(config)
    if session.settings.kafka.bootstrap_servers is None:
        raise Refused("kafka.bootstrap_servers is not set, and the embedded broker needs no topics made. Set it first.")
    cluster = session.cluster
    existing = cluster.layout()
    missing = {spec.name: spec for spec in cluster.names.specs() if spec.name not in existing}
    if missing:
        cluster.create(missing.values())
    if not as_json:
        print("\n".join(f"Created {name}." for name in missing) or "Every topic exists already.", flush=True)
    found = differences(cluster)
    if as_json:
        print_json({"created": list(missing), "differences": found})
    else:
        _print_differences(found)


def _print_differences(found: "Sequence[TopicDifference] | None") -> None:
    if found is None:
        print("No cluster was compared with this.")
    elif not found:
        print("The cluster's topics are as planned.")
    for one in found or ():
        fact = "is missing" if one.setting == "exists" else f"has {one.setting} {one.found}, not {one.wanted}"
        print(printable(f"{one.topic} {fact}. {one.action}"))


def _print_table(heading: list[str], rows: Iterable[list[str]]) -> None:
    lines = [heading, *([printable(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())
    print()
